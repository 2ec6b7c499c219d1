#include "launcher/run_attempt.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/this_host.h"
#include "base/time.h"
#include "base/token_file.h"
#include "launcher/store_link.h"
#include "launcher/worker_command.h"
#include "launcher/worker_failure.h"
#include "launcher/worker_processes.h"

namespace muster::launcher {
namespace {

// A worker that seems to have died only because another one did is reported this much later, so
// that the report of the real cause reaches the store first.
constexpr absl::Duration kSecondaryFailureDelay = absl::Seconds(1);
// How long to wait for workers to exit after SIGKILL.
constexpr absl::Duration kAfterKillTime = absl::Seconds(5);
// How long to wait for a worker's helper processes, such as a `tee`, which exit by themselves once
// the worker has.
constexpr absl::Duration kHelperTime = absl::Seconds(1);

// Supervises this node's workers for one attempt. Run() blocks the main thread. Signals, workers'
// exits and the StoreLink's callbacks arrive on other threads, which record them through Update().
class Agent {
 public:
  Agent(LauncherContext& context, const JoinOptions& join)
      : context_(context),
        options_(context.options),
        membership_(context.client->membership().value_or(Membership())),
        store_link_(context.client, join, options_, context.locator.config().credentials,
                    {[this](const Ending& ending, bool confirmed) {
                       Update([&] {
                         if (!ending_ || (confirmed && !ending_confirmed_)) ending_ = ending;
                         ending_confirmed_ = ending_confirmed_ || confirmed;
                       });
                     },
                     [this](bool in_contact) { Update([&] { in_contact_ = in_contact; }); }}) {}

  ~Agent() {
    // The workers' store may be the one that the StoreLocator hosts, which outlives this attempt.
    // It must not keep the callback into `store_link_`.
    if (bootstrap_.worker_store != nullptr)
      bootstrap_.worker_store->RenewWorkers(
          {context_.locator.config().job + "/workers", {}, nullptr});
  }

  AttemptResult Run() {
    AttemptResult result;
    result.start_error = SetUpAttempt();
    // The handler must be in place before the first worker runs, or that worker could miss a
    // signal.
    const Signals::Scope scope(context_.signals, std::bind_front(&Agent::OnSignal, this));
    if (result.start_error.ok()) result.start_error = StartWorkers();
    const Ending proposal =
        result.start_error.ok() ? Supervise() : EndingForStartError(result.start_error);
    if (absl::IsAborted(result.start_error) || absl::IsCancelled(result.start_error))
      result.start_error = absl::OkStatus();
    ConcludeAttempt(proposal, result);
    context_.client = store_link_.client();
    return result;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  // Runs `change` under the mutex, and wakes the main thread.
  template <typename Change>
  void Update(Change change) {
    const Lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  template <typename Condition>
  bool AwaitUntil(Lock& lock, absl::Time deadline, Condition condition) {
    return changed_.wait_for(
        lock, absl::ToChronoNanoseconds(std::min(Until(deadline), kTimeoutMax)), condition);
  }

  bool interrupted() const { return context_.signals.stopped_by() != 0; }

  void OnSignal(int signal, bool stops) {
    Update([&] {
      if (stops) store_link_.client()->MarkStopping();
      // Signals that arrive while the workers start are passed on once they all have.
      if (workers_ == nullptr) {
        held_signals_.emplace_back(signal, stops);
      } else {
        PassOn(signal, stops);
      }
    });
  }

  // Sends a signal to the workers. The caller holds the mutex.
  void PassOn(int signal, bool stops) {
    // A second Ctrl-C kills the workers at once.
    if (stops && signalled_ && signal == SIGINT) return workers_->KillAll();
    workers_->Signal(signal);
    signalled_ = signalled_ || stops;
  }

  // Sets up the attempt with the other nodes.
  absl::Status SetUpAttempt() {
    const discovery::RendezvousConfig& config = context_.locator.config();
    uint16_t peer_port = 0;
    if (membership_.node_count > 1) {
      MUSTER_ASSIGN_OR_RETURN(peer_port, store_link_.Listen(config.bind));
    }
    MUSTER_ASSIGN_OR_RETURN(
        bootstrap_, BootstrapAttempt(*context_.client, options_, context_.locator, peer_port,
                                     std::bind_front(&StoreLink::ReportFinding, &store_link_)));
    store_link_.SetBootstrap(bootstrap_);
    if (membership_.node_count > 1 || membership_.attempt > 1) {
      PrintInfo(absl::StrCat(
          "attempt ", membership_.attempt, " of job ", Quoted(config.job), ": this is node ",
          membership_.node_rank, " of ", membership_.node_count, ", with ",
          RankSet::Span(static_cast<uint32_t>(membership_.rank),
                        static_cast<uint32_t>(membership_.rank_count))
              .Describe(),
          " of ", membership_.world_size, "; MASTER_ADDR=", bootstrap_.master_address,
          " MASTER_PORT=", bootstrap_.master_port));
    }
    return absl::OkStatus();
  }

  absl::Status StartWorkers() {
    const discovery::RendezvousConfig& config = context_.locator.config();
    MUSTER_ASSIGN_OR_RETURN(WorkerStdio stdio, context_.logs.OpenStdio(membership_.rank));
    // Workers get a token that opens only this job, since their environment ends up in experiment
    // trackers and crash reports.
    MUSTER_ASSIGN_OR_RETURN(const std::string token, context_.client->TokenFor(config.job));
    std::vector<WorkerSpec> specs;
    for (int local_rank = 0; const WorkerStdio::Worker& worker : stdio.workers) {
      error_files_.push_back(worker.error_file);
      specs.push_back({WorkerCommand(context_.program, options_.program, local_rank),
                       WorkerEnvironment(local_rank, worker.error_file)});
      specs.back().environment[kTokenVariable] = token;
      ++local_rank;
    }
    MUSTER_ASSIGN_OR_RETURN(
        auto workers,
        WorkerProcesses::Start(specs, config.credentials.ToVariables(), std::move(stdio),
                               [this](int local_rank, int status) {
                                 Update([&] { exits_.emplace_back(local_rank, status); });
                               }));
    Update([&] {
      workers_ = std::move(workers);
      for (const auto& [signal, stops] : held_signals_) PassOn(signal, stops);
    });
    store_link_.ReportPids(workers_->pids());
    return absl::OkStatus();
  }

  // Returns the variables that one worker gets: torchrun's, and those that lead to muster's store.
  std::map<std::string, std::string> WorkerEnvironment(int local_rank,
                                                       const std::string& error_file) const {
    uint32_t role_before = 0;
    uint32_t role_size = 0;
    for (int node = 0; const NodeInfo& info : bootstrap_.node_infos) {
      const uint32_t role_workers = info.role() == Printable(options_.role) ? info.workers() : 0;
      role_size += role_workers;
      if (node++ < membership_.node_rank) role_before += role_workers;
    }
    std::map<std::string, std::string> variables = {
        {"RANK", absl::StrCat(membership_.rank + local_rank)},
        {"WORLD_SIZE", absl::StrCat(membership_.world_size)},
        {"LOCAL_RANK", absl::StrCat(options_.virtual_local_rank ? 0 : local_rank)},
        {"LOCAL_WORLD_SIZE", absl::StrCat(membership_.rank_count)},
        {"GROUP_RANK", absl::StrCat(membership_.node_rank)},
        {"GROUP_WORLD_SIZE", absl::StrCat(membership_.node_count)},
        {"ROLE_NAME", options_.role},
        {"ROLE_RANK", absl::StrCat(static_cast<int>(role_before) + local_rank)},
        {"ROLE_WORLD_SIZE", absl::StrCat(role_size)},
        {"MASTER_ADDR", bootstrap_.master_address},
        {"MASTER_PORT", absl::StrCat(bootstrap_.master_port)},
        {"TORCHELASTIC_RUN_ID",
         options_.elastic_id.empty() ? membership_.run_id : options_.elastic_id},
        {"TORCHELASTIC_RESTART_COUNT", absl::StrCat(membership_.restart_count)},
        {"TORCHELASTIC_MAX_RESTARTS", absl::StrCat(options_.max_restarts)},
        {"TORCHELASTIC_USE_AGENT_STORE", "True"},
        {"TORCHELASTIC_ERROR_FILE", error_file},
        {"TORCHELASTIC_SIGNALS_TO_HANDLE",
         absl::StrJoin(options_.stop_signals, ",",
                       [](std::string* out, int signal) { *out += SignalName(signal); })},
        {"TORCH_NCCL_ASYNC_ERROR_HANDLING", Env("TORCH_NCCL_ASYNC_ERROR_HANDLING").value_or("1")},
        {"MUSTER_ADDR", context_.client->address()},
        {"MUSTER_JOB", context_.client->job()},
        {"MUSTER_ATTEMPT", absl::StrCat(membership_.attempt)},
        {"MUSTER_RUN_ID", membership_.run_id},
    };
    if (options_.workers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
      variables["OMP_NUM_THREADS"] = "1";
    if (options_.virtual_local_rank)
      variables["CUDA_VISIBLE_DEVICES"] = DeviceOf(local_rank).value_or("");
    if (bootstrap_.gloo_interface) variables["GLOO_SOCKET_IFNAME"] = *bootstrap_.gloo_interface;
    return variables;
  }

  Ending EndingForStopSignal() const {
    return store_link_.EndingForDepartedNode(
        absl::StrCat("the launcher of node ", membership_.node_rank, " (", HostName(),
                     ") was stopped by ", SignalName(context_.signals.stopped_by())));
  }

  Ending EndingForStartError(const absl::Status& start_error) const {
    if (interrupted()) return EndingForStopSignal();
    const Error error(start_error);
    if (absl::IsAborted(start_error)) return store_link_.EndingForDepartedNode(error.headline());
    // A restart would meet the same error, so this attempt is the last.
    Ending ending = {.cause = absl::StrCat("node ", membership_.node_rank, " (", HostName(),
                                           "): ", error.headline()),
                     .details = error.notes(),
                     .last = true};
    if (!error.hint().empty()) AddHint(error.hint(), ending);
    return ending;
  }

  // Blocks until the attempt should end, and returns the ending that this node proposes.
  Ending Supervise() {
    absl::Time deadline = absl::InfiniteFuture();
    size_t seen = 0;
    Lock lock(mutex_);
    const auto done = [&] { return seen == error_files_.size() && !failure_; };
    while (true) {
      const bool in_time = AwaitUntil(lock, deadline, [&] {
        return ending_ || interrupted() || seen < exits_.size() || (done() && !in_contact_);
      });
      if (ending_) return *ending_;
      if (interrupted()) return EndingForStopSignal();
      if (seen < exits_.size()) {
        const auto [local_rank, status] = exits_[seen++];
        lock.unlock();
        const bool primary = RecordExit(local_rank, status);
        lock.lock();
        if (primary) return store_link_.EndingForFailure(failure_->Describe());
        if (failure_) deadline = std::min(deadline, Now() + kSecondaryFailureDelay);
        if (done()) deadline = Now() + kProgressInterval;
      } else if (done() && !in_contact_) {
        lock.unlock();
        return FinishWithoutStore();
      } else if (!in_time && failure_) {
        return store_link_.EndingForFailure(failure_->Describe());
      } else if (!in_time) {
        PrintInfo("this node's workers have finished; waiting for the other nodes'");
        deadline = absl::InfiniteFuture();
      }
    }
  }

  // Records a worker's exit. Returns true if the worker failed by itself, and false if it succeeded
  // or seems to have failed only because another worker did.
  bool RecordExit(int local_rank, int status) {
    if (status == 0) {
      store_link_.ReportExit(membership_.rank + local_rank);
      return false;
    }
    const auto index = static_cast<size_t>(local_rank);
    WorkerFailure failure = {membership_.rank + local_rank, workers_->pids()[index], status,
                             workers_->LastLinesOfStderr(local_rank), error_files_[index]};
    const bool primary = membership_.world_size == 1 || !failure.IsSecondary();
    if (primary || !failure_) failure_ = std::move(failure);
    return primary;
  }

  // Returns the ending for a node whose workers have all succeeded while the store is unreachable.
  Ending FinishWithoutStore() {
    store_link_.AnnounceSuccess();
    Lock lock(mutex_);
    // Node 0 hosts the workers' store, so it stays while other nodes' workers are connected to
    // that.
    while (bootstrap_.worker_store != nullptr && !interrupted() && !ending_) {
      lock.unlock();
      const bool needed = bootstrap_.worker_store->CountTorchConnections() > 0;
      lock.lock();
      if (!needed) break;
      AwaitUntil(lock, Now() + absl::Milliseconds(100), [this] { return interrupted(); });
    }
    return ending_.value_or(Ending{.outcome = Ending::Outcome::kFinished, .last = true});
  }

  // Proposes an ending to the store, tells the other launchers, stops the workers, and fills in
  // `result`. If the store already has an ending, that one counts instead of `proposal`.
  void ConcludeAttempt(const Ending& proposal, AttemptResult& result) {
    Lock lock(mutex_);
    const bool own = !ending_ || ending_->cause != proposal.cause || !ending_confirmed_;
    std::optional<Ending> confirmed = ending_confirmed_ ? ending_ : std::nullopt;
    const bool in_contact = in_contact_;
    lock.unlock();
    const bool finished = proposal.outcome == Ending::Outcome::kFinished;
    if (!confirmed && !finished && in_contact)
      confirmed = store_link_.EndAttemptAtStore(proposal, {Now()});
    result.ending = confirmed.value_or(proposal);
    const absl::Time stop_deadline = Now() + options_.grace;
    if (!finished) {
      const std::jthread announcer([&] {
        if (own && result.ending.cause == proposal.cause) store_link_.AnnounceEnding(result.ending);
      });
      StopWorkers(result.ending, stop_deadline);
    }
    if (workers_ != nullptr && result.ending.outcome == Ending::Outcome::kFinished) {
      ReleaseLeftovers(stop_deadline);
    } else if (workers_ != nullptr) {
      StopLeftovers(stop_deadline);
    }
    lock.lock();
    std::unique_ptr<WorkerProcesses> workers = std::move(workers_);
    lock.unlock();
    workers.reset();

    result.rejoin = !result.ending.last && !interrupted() && result.start_error.ok();
    if (result.rejoin && !confirmed) {
      // A store that knows this node does not start the next attempt while this one seems to run,
      // so keep trying to tell it of the ending.
      store_link_.EndAttemptAtStore(
          result.ending, {Now() + options_.timeout, [this] {
                            return interrupted() || context_.locator.config().hosted_by_node();
                          }});
    }
    if (!finished && !result.rejoin) {
      const bool local = failure_ && failure_->Describe().cause == result.ending.cause;
      WriteErrorFile(result.ending.cause, local ? &*failure_ : nullptr);
    }
  }

  // Sends the workers SIGTERM, unless they have had a stop signal, and SIGKILL at `deadline`.
  void StopWorkers(const Ending& ending, absl::Time deadline) {
    Lock lock(mutex_);
    const auto all_exited = [this] { return exits_.size() == error_files_.size(); };
    if (workers_ == nullptr || all_exited()) return;
    if (!std::exchange(signalled_, true)) workers_->Signal(SIGTERM);
    if (AwaitUntil(lock, std::min(deadline, Now() + kProgressInterval), all_exited)) return;
    if (Now() < deadline) {
      lock.unlock();
      PrintInfo(absl::StrCat(Printable(ending.cause), "; the workers have ",
                             DescribeDuration(Until(deadline)), " more to stop"));
      lock.lock();
    }
    if (AwaitUntil(lock, deadline, all_exited)) return;
    workers_->Signal(SIGKILL);
    AwaitUntil(lock, Now() + kAfterKillTime, all_exited);
  }

  // Lets the processes that the workers left behind run on, after a job that succeeded. If they
  // cannot outlive the launcher, this waits for them until `deadline` instead.
  void ReleaseLeftovers(absl::Time deadline) {
    const std::vector<ProcessInfo> leftovers = workers_->AwaitLeftovers(Now() + kHelperTime);
    // When the first process of a container exits, the kernel kills all the others.
    if (getpid() == 1 && !leftovers.empty()) {
      PrintInfo(absl::StrCat("the workers left ", DescribeProcesses(leftovers),
                             " running; the container ends with this launcher, so it waits up to ",
                             DescribeDuration(Until(deadline))));
      return AwaitOrKillLeftovers(deadline);
    }
    workers_->ReleaseLeftovers();
    if (leftovers.empty()) return;
    PrintInfo(absl::StrCat("the workers left ", DescribeProcesses(leftovers),
                           " running; the job has succeeded, so nothing is stopped"));
  }

  // Stops the processes that the workers left behind, after an attempt that did not succeed. They
  // share the workers' `deadline`, so that the whole stop fits in the time for which the other
  // nodes wait for this one.
  void StopLeftovers(absl::Time deadline) {
    const std::vector<ProcessInfo> leftovers = workers_->AwaitLeftovers(Now() + kHelperTime);
    if (leftovers.empty()) return;
    deadline = std::max(deadline, Now() + kHelperTime);
    Update([this] { signalled_ = true; });
    workers_->TerminateLeftovers();
    PrintInfo(absl::StrCat("the workers left ", DescribeProcesses(leftovers),
                           " running; SIGTERM was sent, and SIGKILL follows in ",
                           DescribeDuration(Until(deadline))));
    AwaitOrKillLeftovers(deadline);
  }

  void AwaitOrKillLeftovers(absl::Time deadline) {
    const std::vector<ProcessInfo> leftovers = workers_->AwaitLeftovers(deadline);
    if (leftovers.empty()) return;
    workers_->KillAll();
    PrintWarning(absl::StrCat("killed ", DescribeProcesses(leftovers),
                              ", still running when --shutdown-timeout ran out"));
  }

  LauncherContext& context_;
  const Options& options_;
  const Membership membership_;
  std::vector<std::string> error_files_;
  // The failure to report: a worker's own if there is one, and otherwise the first secondary one.
  std::optional<WorkerFailure> failure_;

  std::mutex mutex_;
  std::condition_variable changed_;
  // The members from here to `workers_` are guarded by mutex_. Only the main thread sets
  // `workers_`, so that thread may read it without the lock.
  std::optional<Ending> ending_;
  // Whether `ending_` came from the store, and so is final.
  bool ending_confirmed_ = false;
  bool in_contact_ = true;
  // Whether the workers have been asked to stop.
  bool signalled_ = false;
  // The signals that came before `workers_` was set, each with whether it stops the job.
  std::vector<std::pair<int, bool>> held_signals_;
  // The local rank and waitpid() status of each worker that has exited, in the order of exiting.
  std::vector<std::pair<int, int>> exits_;
  std::unique_ptr<WorkerProcesses> workers_;

  Bootstrap bootstrap_;
  StoreLink store_link_;
};

}  // namespace

AttemptResult RunAttempt(LauncherContext& context, const JoinOptions& join) {
  return Agent(context, join).Run();
}

}  // namespace muster::launcher
