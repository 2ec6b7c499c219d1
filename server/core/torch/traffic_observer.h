// Observes the requests to one TcpStore, to say which ranks are missing and which of PyTorch's own
// keys are stale. It changes no key itself, and reports only what the traffic shows.
//
// The TcpStore owns it. Only the thread that calls the Store may use it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "server/core/torch/client.h"
#include "server/core/torch/codec.h"
#include "server/core/torch/rank_tracker.h"

namespace muster::core::torch {

class TrafficObserver {
 public:
  TrafficObserver(Context& context, std::string job);

  void Connect(Client& client);
  // Call this before `request` is applied. It fails if the request would take over a rank of the
  // job that is using these keys.
  absl::Status Observe(Client& client, const Request& request);
  // Returns the keys that have become stale, because `client` was the last to use their group.
  std::vector<std::string> Disconnect(const Client& client);
  // Makes sure that missing ranks and long waits are looked for soon. Call it when a wait has
  // begun.
  void ScheduleReview();
  // Takes the process behind each rank, so that ranks can be recognised by their pids on any
  // backend.
  void ExpectWorkers(std::vector<v1::Process> workers);

  bool expects_workers() const { return !workers_.empty(); }
  const std::map<LinkId, Client*>& clients() const { return clients_; }
  void AddStatus(v1::JobStatus& status, bool list_clients) const;

 private:
  struct KeyGroup {
    absl::flat_hash_set<LinkId> users;
    std::set<std::string> written;
    RankTracker ranks_seen;
  };

  void MatchToWorker(Client& client);
  // Describes the ranks that contradict each other, and those that are missing.
  std::vector<v1::Problem> DescribeRanks() const;
  std::vector<v1::Problem> DescribeWaits() const;
  void Report(const v1::Problem& problem);
  void Review();

  Context& context_;
  const std::string job_;
  std::map<LinkId, Client*> clients_;
  std::map<std::string, KeyGroup> key_groups_;

  std::vector<v1::Process> workers_;
  std::multimap<uint32_t, uint32_t> ranks_by_pid_;
  RankTracker launched_;
  // Whether some client is not known to be one of the workers. A worker may then have connected
  // through a child process or without its pid, so its absence proves nothing.
  bool saw_other_process_ = false;

  Timer review_;
  std::string last_report_;
  // The last key seen that is not PyTorch's own. Recognising a key is slow, and the key of a
  // counter comes again and again.
  std::string users_key_;
};

}  // namespace muster::core::torch
