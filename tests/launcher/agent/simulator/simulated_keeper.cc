#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "tests/launcher/agent/simulator/cluster.h"
#include "watch/symptom.h"

namespace muster::sim {
namespace {

using launcher::WorkerExited;

constexpr int kKilled = -9;
constexpr int kTerminated = -15;
constexpr uint32_t kFirstKeeperPid = 1'000'000;

}  // namespace

SimulatedKeeper::SimulatedKeeper(Cluster& cluster, SimulatedNode& node,
                                 launcher::StartWorkers start)
    : cluster_(cluster), node_(node), start_(std::move(start)), process_{&node.host()} {
  cluster.world().After(cluster.world().Between(absl::Milliseconds(10), absl::Milliseconds(200)),
                        process_, [this] { Spawn(); });
}

void SimulatedKeeper::Spawn() {
  World& world = cluster_.world();
  if (!holds_port_) return;
  if (node_.habits.cannot_start || node_.host().Clock(world.now()) >= start_.lease_end) {
    holds_port_ = false;
    return Tell(
        launcher::WorkersStarted{absl::Status(Failure("the workers could not be started"))});
  }
  std::vector<int> pids;
  for (int local_rank = 0; local_rank < static_cast<int>(start_.place.rank_count()); ++local_rank) {
    pids.push_back(local_rank + 1);
    running_.insert(local_rank);
    const uint32_t rank = start_.place.rank() + static_cast<uint32_t>(local_rank);
    const int code = node_.habits.failure ? node_.habits.failure(start_.attempt, rank)
                                          : node_.host().failure_code;
    if (code != 0) {
      world.After(node_.habits.time_to_fail(), process_,
                  [this, local_rank, code] { OnExit(local_rank, code); });
    }
    if (code != 0 || !node_.habits.run_time) continue;
    world.After(node_.habits.run_time(), process_, [this, local_rank] { OnExit(local_rank, 0); });
  }
  cluster_.rules().OnWorkersStarted(*this);
  cluster_.Log(
      node_, absl::StrCat("(workers start as node ", start_.place.node_rank(), " of attempt ",
                          start_.attempt.number(), ", restart count ",
                          start_.attempt.restart_count(), ", run ", start_.attempt.run_id(), ")"));
  Tell(launcher::WorkersStarted{pids});
  ExtendLease(start_.lease_end);
  if (node_.habits.is_watched) Poll();
}

void SimulatedKeeper::Tell(launcher::Event event) {
  cluster_.world().After(absl::Milliseconds(1), node_.process(),
                         [this, event = std::move(event)] { node_.Deliver(event); });
}

void SimulatedKeeper::Command(const std::function<void(SimulatedKeeper&)>& command) {
  cluster_.world().After(absl::Milliseconds(1), process_, [this, command] {
    if (holds_port_) command(*this);
  });
}

void SimulatedKeeper::ExtendLease(absl::Time lease_end) {
  const bool has_timer = lease_end_ != absl::Time();
  lease_end_ = lease_end;
  if (has_timer || lease_end == absl::InfiniteFuture()) return;
  World& world = cluster_.world();
  world.After(node_.host().Elapsed(lease_end) - world.now(), process_, [this, lease_end] {
    if (!holds_port_ || finished()) return;
    if (lease_end_ != lease_end) return ExtendLease(std::exchange(lease_end_, absl::Time()));
    Tell(launcher::LeaseRanOut{});
    KillAll();
  });
}

bool SimulatedKeeper::ExitWorker(int code, bool is_secondary) {
  if (running_.empty() || node_.host().paused) return false;
  if (code != 0 && !stopping_) cluster_.rules().OnWorkerFailed(node_);
  OnExit(*running_.begin(), code, is_secondary);
  return true;
}

void SimulatedKeeper::OnExit(int local_rank, int code, bool is_secondary) {
  if (running_.erase(local_rank) == 0) return;
  WorkerExited exited = {local_rank, WorkerExited::How::kSucceeded};
  if (code == 0 && !stopping_) {
    ++succeeded_;
  } else {
    exited.how = stopping_ ? WorkerExited::How::kStopped : WorkerExited::How::kFailed;
    if (is_secondary && !stopping_) exited.symptom = watch::Exit::TIMED_OUT;
    if (!is_secondary && code > 0) raised_.insert(local_rank);
    exited.by_own_signal = watch::IsOwnSignal(-code);
    exited.code = code;
    exited.digest = static_cast<uint32_t>(code);
    exited.had_hook = node_.habits.is_watched;
    exited.description.set_cause(
        absl::StrCat("rank ", start_.place.rank() + static_cast<uint32_t>(local_rank), " (",
                     node_.host().name, ") exited with code ", code));
  }
  Tell(exited);
  if (!running_.empty()) return;
  cluster_.rules().OnWorkersGone(*this);
  cluster_.Log(node_, finished()        ? "(workers succeed)"
                      : code == kKilled ? "(workers are killed)"
                                        : "(workers stop)");
  if (node_.habits.leftover_time == absl::ZeroDuration() || code == kKilled) return End();
  World& world = cluster_.world();
  world.After(absl::Seconds(1), process_, [this] {
    if (holds_port_) Tell(launcher::LeftoversFound{"`upload` (pid 99)"});
  });
  world.After(node_.habits.leftover_time, process_, [this] { End(); });
}

void SimulatedKeeper::End() {
  if (std::exchange(holds_port_, false)) Tell(launcher::WorkersGone{});
}

void SimulatedKeeper::Stop() {
  if (running_.empty() || std::exchange(stopping_, true)) return;
  cluster_.rules().OnWorkersDisturbed(*this);
  for (const int local_rank : running_) {
    // Some scripts save a checkpoint and exit 0.
    cluster_.world().After(node_.habits.stop_time, process_, [this, local_rank] {
      OnExit(local_rank, local_rank == 0 ? 0 : kTerminated);
    });
  }
}

void SimulatedKeeper::TerminateLeftovers() {
  cluster_.world().After(node_.habits.stop_time, process_, [this] { End(); });
}

void SimulatedKeeper::KillAll() {
  if (!running_.empty()) cluster_.rules().OnWorkersDisturbed(*this);
  while (!running_.empty()) OnExit(*running_.begin(), kKilled);
  End();
}

void SimulatedKeeper::Die() {
  KillAll();
  process_.alive = false;
  if (client_) client_->Close(/*says_goodbye=*/false);
}

void SimulatedKeeper::OnLauncherDied() {
  KillAll();
  const auto& report = finished() ? start_.report_if_finished : start_.report_if_stopped;
  if (!report) return;
  v1::Request request;
  *request.mutable_report() = *report;
  const auto exit = [this] { Die(); };
  client_.emplace(cluster_.world(), process_, kFirstKeeperPid + node_.pid(),
                  StoreClient::Hooks{[this] { return cluster_.store(); },
                                     [this, request](bool, StoreProcess&) {
                                       client_->Post(1, request, absl::InfiniteFuture());
                                     },
                                     [](const absl::Status&) {},
                                     [exit](uint64_t, const v1::Reply&) { exit(); }});
  client_->Open(node_.job());
  cluster_.world().After(absl::Seconds(5), process_, exit);
}

}  // namespace muster::sim
