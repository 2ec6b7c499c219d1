// Runs the real Agent as a simulated process. It is a test double for launcher/runtime/, and owns a
// SimulatedKeeper for each attempt, which is one for launcher/process/ and the workers.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "launcher/agent/agent.h"
#include "tests/launcher/agent/simulator/store_process.h"

namespace muster::sim {

class Cluster;
class SimulatedNode;

// How a node's workers behave.
struct WorkerHabits {
  // Returns how long a worker runs before it succeeds. If this is null, they run until told.
  std::function<absl::Duration()> run_time = nullptr;
  absl::Duration stop_time = absl::Milliseconds(100);
  // How long a process that they start outlives them.
  absl::Duration leftover_time = absl::ZeroDuration();
  bool cannot_start = false;
  // Returns the code with which the worker of `rank` fails, or zero if it does not. It may be null.
  std::function<int(const v1::AttemptInfo& attempt, uint32_t rank)> failure = nullptr;
  // Returns how long it runs first.
  std::function<absl::Duration()> time_to_fail = [] { return absl::Seconds(1); };
  // They have made a process group, and so have the hook.
  bool is_watched = false;
};

class SimulatedKeeper {
 public:
  SimulatedKeeper(Cluster& cluster, SimulatedNode& node, launcher::StartWorkers start);

  // Runs `command` in the keeper's process, a moment from now.
  void Command(const std::function<void(SimulatedKeeper&)>& command);
  void ExtendLease(absl::Time lease_end);
  void Stop();
  void TerminateLeftovers();
  void KillAll();
  void OnLauncherDied();
  // Makes the keeper and its workers vanish, as kill -9 or a crash of the host does.
  void Die();
  // Makes the first worker that still runs exit with `code`. Returns false if none does.
  bool ExitWorker(int code, bool is_secondary = false);
  // Makes the first worker hang, or go on.
  void Hang(bool hangs);
  void Inspect(const launcher::Question& question);

  const launcher::StartWorkers& start() const { return start_; }
  SimulatedNode& node() const { return node_; }
  Process& process() { return process_; }
  bool has_workers() const { return !running_.empty(); }
  bool finished() const { return succeeded_ == start_.place.rank_count(); }
  bool holds_port() const { return holds_port_; }

 private:
  void Spawn();
  void OnExit(int local_rank, int code, bool is_secondary = false);
  void End();
  void Tell(launcher::Event event);
  void Poll();
  watch::RankReport Describe(int local_rank);

  Cluster& cluster_;
  SimulatedNode& node_;
  const launcher::StartWorkers start_;
  Process process_;
  absl::Time lease_end_;
  std::set<int> running_;
  // The workers that have died of an exception of their own.
  std::set<int> raised_;
  uint32_t progress_ = 0;
  uint32_t succeeded_ = 0;
  bool stopping_ = false;
  bool holds_port_ = true;
  std::optional<StoreClient> client_;
};

class SimulatedNode {
 public:
  SimulatedNode(Cluster& cluster, Host& host, uint32_t pid, launcher::AgentConfig config,
                WorkerHabits worker_habits);

  void Deliver(const launcher::Event& event);
  void Signal(int number);
  // Kills the launcher with SIGKILL, and its keeper too if `with_keeper`.
  void Kill(bool with_keeper);
  // Closes its links to other launchers at both ends, as a firewall could.
  void ResetLinks();

  const launcher::AgentConfig& config() const { return config_; }
  uint32_t pid() const { return pid_; }
  Process& process() { return process_; }
  Host& host() const { return *process_.host; }
  bool alive() const { return process_.alive && !host().down; }
  // Returns the latest attempt's keeper, or null.
  SimulatedKeeper* keeper() const { return keepers_.empty() ? nullptr : keepers_.back().get(); }
  bool has_workers() const { return keeper() != nullptr && keeper()->has_workers(); }
  const std::optional<absl::Status>& exit_status() const { return exit_status_; }
  const std::string& job() const { return job_; }
  // Returns the last thing that it printed about the job's progress.
  const std::string& last_word_on_progress() const { return last_word_on_progress_; }

  const WorkerHabits habits;

 private:
  struct Link {
    // These three are null until the link is open.
    SimulatedNode* peer = nullptr;
    std::shared_ptr<Pipe> out = nullptr;
    std::shared_ptr<Pipe> in = nullptr;
    uint64_t peers_link = 0;
  };

  void Perform(const launcher::Print& print);
  void Perform(launcher::CallStore& call);
  void Perform(const launcher::SwitchJob& change);
  void Perform(const launcher::OpenWorkerStore& open);
  void Perform(const launcher::AdmitWorkers& admit);
  void Perform(const launcher::ExpectWorkers& /*expect*/) {}
  void Perform(const launcher::CloseWorkerStore& /*close*/) { worker_store_.clear(); }
  void Perform(const launcher::FindLeader& search);
  void Perform(const launcher::DialPeer& dial);
  void Perform(launcher::SendToPeer& send);
  void Perform(const launcher::ClosePeer& close);
  void Perform(const launcher::StartWorkers& start);
  void Perform(const launcher::InspectWorkers& inspect) { keeper()->Inspect(inspect.question); }
  void Perform(const launcher::ExtendLease& extend);
  void Perform(const launcher::SignalWorkers& signal);
  void Perform(const launcher::KillWorkers& kill);
  void Perform(const launcher::TerminateLeftovers& terminate);
  void Perform(const launcher::ReleaseLeftovers& release);
  void Perform(const launcher::CheckNode& check);
  void Perform(const launcher::CancelCheck& /*cancel*/) { check_ = 0; }
  void Perform(const launcher::ReadOutput& read);
  void Perform(const launcher::Exit& exit);

  void TryToConnect(const launcher::DialPeer& dial);
  void TryToFind(const launcher::FindLeader& search, int tries_left);
  void Post(launcher::Event event, absl::Duration delay = absl::ZeroDuration());
  void SetTimer();
  void CloseAll(bool says_goodbye);
  void EndProcess();
  bool holds_port() const;

  Cluster& cluster_;
  World& world_;
  const uint32_t pid_;
  const launcher::AgentConfig config_;
  std::string job_;
  Process process_;
  launcher::Agent agent_;
  StoreClient client_;
  absl::Time tick_at_ = absl::InfiniteFuture();
  std::map<uint64_t, Link> links_;
  uint64_t last_accepted_ = launcher::kFirstAcceptedLink;
  // The identity of the workers' store, or "" if this node has none open.
  std::string worker_store_;
  std::vector<std::unique_ptr<SimulatedKeeper>> keepers_;
  // The check that is under way, or zero.
  uint64_t check_ = 0;
  std::optional<absl::Status> exit_status_;
  std::string last_printed_;
  std::string last_word_on_progress_;
};

}  // namespace muster::sim
