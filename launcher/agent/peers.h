// A node's dealings with the other nodes of its attempt. Node 0 is the Leader, and every other node
// is a Follower that keeps one connection to it. Over these connections the attempt is set up, and
// the nodes renew each other's leases and agree on an ending even if the store is out of reach.
//
// An Attempt owns its Peers, and shares an AttemptFacts with it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/rank_set.h"
#include "launcher/agent/context.h"
#include "launcher/agent/events.h"
#include "launcher/agent/store_contact.h"
#include "launcher/agent/worker_group.h"
#include "proto/lease.h"
#include "proto/messages.h"

namespace muster::launcher {

// What the parts of an Attempt know in common.
struct AttemptFacts {
  absl::Duration lease() const { return FromProto(info.lease()); }
  absl::Duration renewal_interval() const { return lease() / kRenewalsPerLease; }
  bool succeeded() const {
    return proposal && proposal->ending().outcome() == v1::Ending::FINISHED;
  }
  // Asks for the attempt to end. The first proposal counts, except that success overrides any.
  void Propose(v1::Proposal ending) {
    if (succeeded() || (proposal && ending.ending().outcome() != v1::Ending::FINISHED)) return;
    proposal = std::move(ending);
    confirmed = false;
    report_due = true;
  }

  v1::AttemptInfo info;
  v1::NodeReport::Place place;
  absl::Time placed_at;
  // The store's latest news of this attempt.
  v1::RunState state;
  // This node's addresses as the store has them, with the one from which it saw this node call.
  std::vector<std::string> addresses;
  std::optional<v1::Proposal> proposal = std::nullopt;
  // Whether the store has said that `proposal` is its own, which every node comes to share.
  bool confirmed = false;
  // Why this node cannot take part in the job, if it cannot.
  absl::Status own_error = absl::OkStatus();
  // Whether the store lacks something that this node knows.
  bool report_due = true;
};

// A node that may have died, and the address and port at which it would answer if it had not.
struct Suspect {
  uint32_t node_rank;
  std::string host;
  std::string address;
  uint16_t port;
};

class Peers {
 public:
  virtual ~Peers() = default;

  // Takes any event, and ignores those that are not for it.
  virtual void On(const Event& event) = 0;
  // Call this after AttemptFacts::state has changed.
  virtual void OnStoreNews() {}
  virtual void OnDead(uint32_t /*node_rank*/) {}
  virtual void Advance() = 0;
  // Sends the other nodes whatever has changed in this step.
  virtual void Flush() = 0;
  virtual void CloseLinks() = 0;

  // Returns how to start the workers, once every node is ready.
  virtual const std::optional<StartInfo>& start() const = 0;
  virtual uint16_t master_port() const = 0;
  // Returns a time by which every unfinished node is known to have been taking part.
  virtual absl::Time LastWord() const = 0;
  // Adds what only this node's role knows.
  virtual void FillReport(v1::NodeReport& report) const = 0;
  virtual bool HasFinished(uint32_t node_rank) const = 0;
  // Returns the nodes whose ports should be tried, since they have no connection to this node or to
  // the store.
  virtual std::vector<Suspect> Suspects() = 0;
  // Returns the ending if this node should end the attempt, given that the store has lost a node
  // and that LastWord() is a whole lease old.
  virtual std::optional<v1::Ending> BlameSilentNode() = 0;
  // Returns whom this node has no word from, as in "node 2 (gpu-03)".
  virtual std::string NameUnheardNode() const = 0;
};

// Returns the nodes that the store lists as disconnected, at the addresses from which they called
// it. A refusal there says less than one at an address that has answered, so this returns none
// while the workers are training.
std::vector<Suspect> SuspectsOfStore(const AttemptFacts& facts, const WorkerGroup& workers,
                                     const std::string& own_network);

inline constexpr const char* kLoopbackAddress = "127.0.0.1";

}  // namespace muster::launcher
