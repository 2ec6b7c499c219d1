// What an Agent knows of its connection to the store. It warns when the store stops answering while
// workers run, and says when it is back. The Agent owns it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "launcher/agent/context.h"
#include "launcher/agent/events.h"

namespace muster::launcher {

class StoreContact {
 public:
  explicit StoreContact(Context& context) : context_(context), lost_at_(context.now) {}

  void On(const StoreConnected& connected);
  void On(const StoreDisconnected& disconnected);
  // Sends a request, which waits at the store until `deadline` at most, and returns its id.
  uint64_t Call(v1::Request request, absl::Time deadline);
  // Records that a renewal has been sent, which the store should answer by `deadline`.
  void ExpectAnswer(absl::Time deadline) { answer_due_ = std::min(answer_due_, deadline); }
  // Records that it has. `error` says why the store does not renew the lease, if it does not.
  void NoteAnswer(const absl::Status& error);
  // Call this when the store has given this node a place, which shows that all is well.
  void NotePlacement();
  // Prints a message if an outage has begun or ended. Call it while this node is a member.
  void AnnounceOutages(absl::Duration lease);
  // Says how commands reach the store if this node hosts it, unless that has been said.
  void AnnounceHosting();
  // Prints the warning at once, unless this outage has had one.
  void WarnOfOutage(const Error& reason);

  bool connected() const { return connected_; }
  // Returns whether the store is connected and answers in good time, so that its news is fresh.
  bool Answers();
  // Returns whether a store that only one node could host has been gone for too long to come back.
  bool IsGoneForGood(absl::Duration lease);
  // Says why the store does not answer.
  Error DescribeOutage() const;
  // Is the store's reason for refusing this launcher, if it has.
  const absl::Status& refusal() const { return refusal_; }
  const std::string& address() const { return address_; }
  absl::Duration failover_time() const { return failover_time_; }
  absl::Time lost_at() const { return lost_at_; }
  absl::Time reconnected_at() const { return reconnected_at_; }
  bool is_hosted_here() const { return is_hosted_here_; }

  // Returns this node as the leader should know it.
  NodeInfo DescribeNode() const;
  v1::NodeContact DescribeContact() const;
  // Starts a search for `leader`, and returns its id.
  uint64_t SearchFor(const v1::LeaderInfo& leader, bool needs_worker_store);

 private:
  Context& context_;
  bool connected_ = false;
  bool is_hosted_here_ = false;
  bool has_new_session_ = false;
  std::vector<std::string> addresses_;
  std::string local_address_;
  std::string address_;
  absl::Duration failover_time_;
  absl::Status outage_;
  absl::Status refusal_;
  // When the connection ended, and when the store last answered.
  absl::Time lost_at_;
  std::optional<absl::Time> answered_at_;
  absl::Time reconnected_at_ = absl::InfinitePast();
  absl::Time answer_due_ = absl::InfiniteFuture();
  // Since when the store has not been renewing the lease.
  std::optional<absl::Time> unserved_since_;
  bool warned_ = false;
  std::string announced_address_;
};

}  // namespace muster::launcher
