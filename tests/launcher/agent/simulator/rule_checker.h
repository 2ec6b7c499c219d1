// Checks the rules of docs/run.md against what really happens in a simulated cluster. It watches
// workers, exit codes and the store's replies, and never looks inside an agent. A broken rule
// throws.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>

#include "tests/launcher/agent/simulator/simulated_node.h"

namespace muster::sim {

inline void Require(bool holds, absl::string_view violation) {
  if (!holds) throw std::runtime_error(std::string(violation));
}

using Counts = std::map<std::string, uint64_t>;

class RuleChecker {
 public:
  RuleChecker(World& world, Counts& counts) : world_(world), counts_(counts) {}

  void OnPlacement(const StoreProcess& store, const v1::AttemptInfo& attempt);
  void OnNewSession(const SimulatedNode& node) {
    nodes_[node.pid()].has_store_that_placed_it = false;
  }
  void OnStoreReply(SimulatedNode& node, const v1::Reply& reply);
  void OnWorkersStarted(SimulatedKeeper& keeper);
  // The workers are being stopped or killed.
  void OnWorkersDisturbed(const SimulatedKeeper& keeper) const;
  void OnWorkersGone(SimulatedKeeper& keeper);
  void OnWorkerFailed(SimulatedNode& node);
  void OnHang(uint64_t attempt_id, uint32_t rank) {
    attempts_.at(attempt_id).have_hung.Add(RankSet::Of(rank));
  }
  // A leader tells its followers of a stall, or ends the attempt for one.
  void OnBlame(const SimulatedNode& leader, v1::Diagnosis::Kind kind, const std::string& culprits);
  // `muster stop` has reported that the run's workers are gone.
  void OnStopped(const StoreProcess& store, const std::string& run_id);
  void OnPrinted(const SimulatedNode& node) { printed_at_[node.pid()] = world_.now(); }
  void OnExit(const SimulatedNode& node, const absl::Status& status);

  // Returns how many attempts have had workers running on all their nodes, and when the latest did.
  size_t whole_attempts() const { return whole_attempts_; }
  absl::Duration last_whole_at() const { return last_whole_at_; }

  // Set while the only faults concern the store, so that rule 2 forbids stopping any worker.
  bool only_the_store_has_trouble = false;
  // If this is set, enough nodes are free of trouble, so rule 6 lets only these nodes fail.
  std::optional<std::set<const SimulatedNode*>> troubled_nodes;
  // Set once a firewall has refused calls to a live node, which is an exception to rule 1.
  bool a_firewall_has_refused = false;

 private:
  struct AttemptRecord {
    v1::AttemptInfo info;
    uint32_t started = 0;
    uint32_t finished = 0;
    // By pid.
    std::map<uint32_t, SimulatedKeeper*> running = {};
    std::set<std::string> works = {};
    RankSet have_hung = {};
  };
  struct RunRecord {
    // The attempt whose workers all succeeded.
    std::optional<uint64_t> finished_by;
    // The attempts that still had a member in contact with the store when this run began.
    std::set<uint64_t> overlooked;
    // The store that has said that it is stopped.
    const StoreProcess* stopped_at = nullptr;
  };
  struct NodeRecord {
    std::string run_id;
    uint32_t restart_count_min = 0;
    // A store that has lost its state may end an attempt differently from the one that started it.
    bool has_store_that_placed_it = false;
  };

  void CheckOneWorld(const SimulatedKeeper& keeper);

  World& world_;
  Counts& counts_;
  std::map<uint64_t, AttemptRecord> attempts_;
  std::map<std::string, RunRecord> runs_;
  // These two are by pid.
  std::map<uint32_t, NodeRecord> nodes_;
  std::map<uint32_t, absl::Duration> printed_at_;
  size_t whole_attempts_ = 0;
  absl::Duration last_whole_at_;
};

}  // namespace muster::sim
