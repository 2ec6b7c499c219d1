// Follows the traffic in one key space, to say who is missing and which of PyTorch's own keys are
// stale. It changes nothing itself, and says only what the traffic shows.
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
  // Call before `request` is applied. Fails if it would take the place of a rank of the job that is
  // using these keys.
  absl::Status Observe(Client& client, const Request& request);
  // Returns the keys that `client` was the last to have a use for.
  std::vector<std::string> Disconnect(const Client& client);
  // Call when a wait has begun.
  void Attend();
  // The process behind each rank, so that ranks can be told by their pids on any backend.
  void ExpectWorkers(std::vector<v1::Process> workers);

  bool expects_workers() const { return !workers_.empty(); }
  const std::map<LinkId, Client*>& clients() const { return clients_; }
  void AddStatus(v1::JobStatus& status, bool list_clients) const;

 private:
  struct Family {
    absl::flat_hash_set<LinkId> users;
    std::set<std::string> written;
    RankTracker ranks_seen;
  };

  void Recognise(Client& client);
  // What is known of ranks: contradictions, and absences.
  std::vector<v1::Problem> DescribeRanks() const;
  std::vector<v1::Problem> DescribeWaits() const;
  void Report(const v1::Problem& problem);
  void Review();

  Context& context_;
  const std::string job_;
  std::map<LinkId, Client*> clients_;
  std::map<std::string, Family> families_;

  std::vector<v1::Process> workers_;
  std::multimap<uint32_t, uint32_t> ranks_by_pid_;
  RankTracker launched_;
  // Some client is none of the workers, so a worker may have connected through a child process.
  bool saw_stranger_ = false;

  Timer review_;
  std::string last_report_;
  // The last key seen that is not PyTorch's own. Telling that is slow, and counters recur.
  std::string users_key_;
};

}  // namespace muster::core::torch
