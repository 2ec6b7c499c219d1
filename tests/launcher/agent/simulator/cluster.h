// A simulated cluster: hosts, a store, and launchers whose rules are checked as they run. Random
// runs, transcripts and the benchmark all drive one.
#pragma once

#include <deque>
#include <ostream>

#include "tests/launcher/agent/simulator/rule_checker.h"

namespace muster::sim {

struct ClusterOptions {
  uint64_t seed = 0;
  // Makes delays vary and clocks drift.
  bool is_random = false;
  launcher::StoreKind store_kind = launcher::StoreKind::kServed;
  bool is_durable = false;
  absl::Duration silence_limit = kSilenceLimit;
  bool checks_store_invariants = true;
  // Gets what a user would see, unless it is null. With `traces`, it gets every action too.
  std::ostream* log = nullptr;
  bool traces = false;
};

// One command line of `muster run`.
struct NodeOptions {
  uint32_t nodes_min = 1;
  uint32_t nodes_max = 1;
  std::optional<uint32_t> node_rank = std::nullopt;
  uint32_t workers = 1;
  uint32_t max_restarts = 0;
  std::string arguments = "train";
  bool is_named = false;
  std::string launch_id = {};
  absl::Duration timeout = absl::Minutes(10);
  absl::Duration grace = absl::Seconds(30);
  absl::Duration last_call = absl::Seconds(30);
  launcher::WatchOptions watch = {};
  launcher::RestartOptions restarts = {};
  std::optional<absl::Duration> check_interval = std::nullopt;
  bool is_unchecked = false;
  WorkerHabits habits = {};
};

class Cluster {
 public:
  Cluster(const ClusterOptions& options, Counts& counts);

  World& world() { return world_; }
  RuleChecker& rules() { return rules_; }
  const ClusterOptions& options() const { return options_; }
  // Returns the host of this name, which is added if need be. The first is called "store".
  Host& HostNamed(const std::string& name);
  const std::deque<SimulatedNode>& nodes() const { return nodes_; }
  std::deque<SimulatedNode>& nodes() { return nodes_; }
  // Returns the store that the job's address leads to, which may have stopped, or null.
  StoreProcess* store() const { return store_; }

  SimulatedNode& StartNode(Host& host, const NodeOptions& options);
  void StartStore();
  void KillStore();
  void PauseHost(Host& host, bool paused);
  void Pause(Process& process, bool paused);
  void CrashHost(Host& host);
  // Ends every cut, firewall rule, pause and delay.
  void Heal();

  // Sends `request` from another host, as `muster stop` or `muster history` would. It is sent again
  // if the connection breaks before the reply.
  void Call(const std::string& job, const v1::Request& request,
            std::function<void(const v1::Reply&)> on_reply);

  void Run(absl::Duration time);
  // Returns false if `condition` does not hold within `time`.
  bool RunUntil(const std::function<bool()>& condition, absl::Duration time);

  // The rest is for the nodes.
  StoreProcess* LocateStore(SimulatedNode& node);
  // Each launcher listens on a port of its own, which is its pid.
  SimulatedNode* NodeAt(uint32_t port) { return &nodes_.at(port - 1); }
  // By the attempt's id.
  std::map<uint64_t, RankSet>& hung_ranks() { return hung_ranks_; }
  void OnProcessEnded(const Process& process, bool cleanly);
  void Log(const std::string& who, const std::string& text);
  void Log(const SimulatedNode& node, const std::string& text) { Log(node.host().name, text); }
  void Trace(const SimulatedNode& node, const launcher::Action& action);
  void CountDial(const SimulatedNode& node) {
    dials_max_ = std::max(dials_max_, ++dials_[node.pid()]);
  }
  // Returns how many times any store has excluded a host.
  size_t exclusions() const { return exclusions_; }
  // Returns the most calls to other launchers that any one has made.
  uint64_t dials_max() const { return dials_max_; }

 private:
  void StartStoreIn(Process& process);
  void TouchFile(StoreProcess& store);
  void CheckKeepalive();

  const ClusterOptions options_;
  World world_;
  RuleChecker rules_;
  std::map<std::string, Host> hosts_;
  Disk disk_;
  std::deque<Process> store_processes_;
  std::deque<SimulatedNode> nodes_;
  std::deque<StoreProcess> stores_;
  std::deque<Process> command_processes_;
  std::deque<StoreClient> commands_;
  StoreProcess* store_ = nullptr;
  // Under `file://`, when another node may take over.
  absl::Duration file_is_stale_at_;
  std::map<uint64_t, RankSet> hung_ranks_;
  std::map<uint32_t, uint64_t> dials_;
  uint64_t dials_max_ = 0;
  size_t exclusions_ = 0;
};

}  // namespace muster::sim
