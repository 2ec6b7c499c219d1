#include "launcher/attempt.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/limits.h"
#include "base/rank_set.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "base/token_file.h"
#include "launcher/command.h"
#include "launcher/failure.h"
#include "launcher/liaison.h"
#include "launcher/workers.h"

namespace muster::launcher {
namespace {

// A worker that seems to have died of a peer's death is reported this much later, so that the real
// cause comes first.
constexpr absl::Duration kCasualtyDelay = absl::Seconds(1);
constexpr absl::Duration kAfterKillTime = absl::Seconds(5);
// For helpers, such as a `tee`, that end by themselves once their worker has.
constexpr absl::Duration kHelperTime = absl::Seconds(1);

class Supervisor {
 public:
  Supervisor(Station& station, const JoinOptions& join)
      : station_(station),
        options_(station.options),
        me_(station.client->membership().value_or(Membership())),
        liaison_(station.client, join, options_, station.locator.config().credentials,
                 {[this](const Ending& ending, bool settled) {
                    Update([&] {
                      if (!ending_ || (settled && !settled_)) ending_ = ending;
                      settled_ = settled_ || settled;
                    });
                  },
                  [this](bool in_contact) { Update([&] { in_contact_ = in_contact; }); }}) {}

  ~Supervisor() {
    // The store may be the venue's, and outlive this.
    if (setup_.worker_store != nullptr)
      setup_.worker_store->RenewWorkers({station_.locator.config().job + "/workers", {}, nullptr});
  }

  AttemptResult Run() {
    AttemptResult result;
    result.fault = Start();
    const Signals::Scope scope(station_.signals, std::bind_front(&Supervisor::OnSignal, this));
    const Ending proposal = result.fault.ok() ? Supervise() : EndingOf(result.fault);
    if (absl::IsAborted(result.fault) || absl::IsCancelled(result.fault))
      result.fault = absl::OkStatus();
    Conclude(proposal, result);
    station_.client = liaison_.client();
    return result;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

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

  bool interrupted() const { return station_.signals.stopped_by() != 0; }

  void OnSignal(int signal, bool stops) {
    Update([&] {
      if (stops) liaison_.client()->MarkStopping();
      // Supervise() sees to a stop that comes early.
      if (workers_ == nullptr && starting_ && !stops) held_signals_.push_back(signal);
      if (workers_ == nullptr) return;
      // A second Ctrl-C means "now".
      if (stops && signalled_ && signal == SIGINT) return workers_->KillAll();
      workers_->Signal(signal);
      signalled_ = signalled_ || stops;
    });
  }

  absl::Status Start() {
    const discovery::RendezvousConfig& config = station_.locator.config();
    uint16_t peer_port = 0;
    if (me_.node_count > 1) {
      MUSTER_ASSIGN_OR_RETURN(peer_port, liaison_.Listen(config.bind));
    }
    MUSTER_ASSIGN_OR_RETURN(setup_, SetUp(*station_.client, options_, station_.locator, peer_port,
                                          std::bind_front(&Liaison::ReportFinding, &liaison_)));
    liaison_.Introduce(setup_);
    if (me_.node_count > 1 || me_.attempt > 1) {
      PrintInfo(absl::StrCat(
          "attempt ", me_.attempt, " of job ", Quoted(config.job), ": this is node ", me_.node_rank,
          " of ", me_.node_count, ", with ",
          RankSet::Span(static_cast<uint32_t>(me_.rank), static_cast<uint32_t>(me_.rank_count))
              .Describe(),
          " of ", me_.world_size, "; MASTER_ADDR=", setup_.master_address,
          " MASTER_PORT=", setup_.master_port));
    }

    MUSTER_ASSIGN_OR_RETURN(Wiring wiring, station_.logs.Wire(me_.rank));
    // A worker's environment ends up in experiment trackers and crash reports.
    MUSTER_ASSIGN_OR_RETURN(const std::string token, station_.client->TokenFor(config.job));
    std::vector<WorkerSpec> specs;
    for (int local_rank = 0; const Wiring::Worker& worker : wiring.workers) {
      error_files_.push_back(worker.error_file);
      specs.push_back({WorkerCommand(station_.program, options_.program, local_rank),
                       Environment(local_rank, worker.error_file)});
      specs.back().environment[kTokenVariable] = token;
      ++local_rank;
    }
    Update([this] { starting_ = true; });
    MUSTER_ASSIGN_OR_RETURN(
        auto workers, Workers::Start(specs, config.credentials.ToVariables(), std::move(wiring),
                                     [this](int local_rank, int status) {
                                       Update([&] { exits_.emplace_back(local_rank, status); });
                                     }));
    Update([&] {
      workers_ = std::move(workers);
      for (const int signal : held_signals_) workers_->Signal(signal);
    });
    liaison_.ReportPids(workers_->pids());
    return absl::OkStatus();
  }

  std::map<std::string, std::string> Environment(int local_rank,
                                                 const std::string& error_file) const {
    uint32_t role_before = 0;
    uint32_t role_size = 0;
    for (int node = 0; const Card& card : setup_.cards) {
      const uint32_t peers = card.role() == Printable(options_.role) ? card.workers() : 0;
      role_size += peers;
      if (node++ < me_.node_rank) role_before += peers;
    }
    std::map<std::string, std::string> variables = {
        {"RANK", absl::StrCat(me_.rank + local_rank)},
        {"WORLD_SIZE", absl::StrCat(me_.world_size)},
        {"LOCAL_RANK", absl::StrCat(options_.virtual_local_rank ? 0 : local_rank)},
        {"LOCAL_WORLD_SIZE", absl::StrCat(me_.rank_count)},
        {"GROUP_RANK", absl::StrCat(me_.node_rank)},
        {"GROUP_WORLD_SIZE", absl::StrCat(me_.node_count)},
        {"ROLE_NAME", options_.role},
        {"ROLE_RANK", absl::StrCat(static_cast<int>(role_before) + local_rank)},
        {"ROLE_WORLD_SIZE", absl::StrCat(role_size)},
        {"MASTER_ADDR", setup_.master_address},
        {"MASTER_PORT", absl::StrCat(setup_.master_port)},
        {"TORCHELASTIC_RUN_ID", options_.elastic_id.empty() ? me_.run_id : options_.elastic_id},
        {"TORCHELASTIC_RESTART_COUNT", absl::StrCat(me_.restart_count)},
        {"TORCHELASTIC_MAX_RESTARTS", absl::StrCat(options_.max_restarts)},
        {"TORCHELASTIC_USE_AGENT_STORE", "True"},
        {"TORCHELASTIC_ERROR_FILE", error_file},
        {"TORCHELASTIC_SIGNALS_TO_HANDLE",
         absl::StrJoin(options_.stop_signals, ",",
                       [](std::string* out, int signal) { *out += SignalName(signal); })},
        {"TORCH_NCCL_ASYNC_ERROR_HANDLING", Env("TORCH_NCCL_ASYNC_ERROR_HANDLING").value_or("1")},
        {"MUSTER_ADDR", station_.client->address()},
        {"MUSTER_JOB", station_.client->job()},
        {"MUSTER_ATTEMPT", absl::StrCat(me_.attempt)},
        {"MUSTER_RUN_ID", me_.run_id},
    };
    if (options_.workers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
      variables["OMP_NUM_THREADS"] = "1";
    if (options_.virtual_local_rank)
      variables["CUDA_VISIBLE_DEVICES"] = DeviceOf(local_rank).value_or("");
    if (setup_.gloo_interface) variables["GLOO_SOCKET_IFNAME"] = *setup_.gloo_interface;
    return variables;
  }

  Ending Leaving() const {
    return liaison_.WithoutNode(absl::StrCat("the launcher of node ", me_.node_rank, " (",
                                             HostName(), ") was stopped by ",
                                             SignalName(station_.signals.stopped_by())));
  }

  Ending EndingOf(const absl::Status& fault) const {
    if (interrupted()) return Leaving();
    const Error error(fault);
    if (absl::IsAborted(fault)) return liaison_.WithoutNode(error.headline());
    // Trying again would meet the same fault.
    Ending ending = {
        .cause = absl::StrCat("node ", me_.node_rank, " (", HostName(), "): ", error.headline()),
        .details = error.notes(),
        .last = true};
    if (!error.hint().empty()) AddHint(error.hint(), ending);
    return ending;
  }

  // Returns when the attempt should end, with this node's view of why.
  Ending Supervise() {
    absl::Time deadline = absl::InfiniteFuture();
    size_t seen = 0;
    Lock lock(mutex_);
    const auto done = [&] { return seen == error_files_.size() && !failure_; };
    while (true) {
      const bool timely = AwaitUntil(lock, deadline, [&] {
        return ending_ || interrupted() || seen < exits_.size() || (done() && !in_contact_);
      });
      if (ending_) return *ending_;
      if (interrupted()) return Leaving();
      if (seen < exits_.size()) {
        const auto [local_rank, status] = exits_[seen++];
        lock.unlock();
        const bool first_hand = NoteExit(local_rank, status);
        lock.lock();
        if (first_hand) return liaison_.Failed(failure_->Describe());
        if (failure_) deadline = std::min(deadline, Now() + kCasualtyDelay);
        if (done()) deadline = Now() + kProgressInterval;
      } else if (done() && !in_contact_) {
        lock.unlock();
        return FinishAlone();
      } else if (!timely && failure_) {
        return liaison_.Failed(failure_->Describe());
      } else if (!timely) {
        PrintInfo("this node's workers have finished; waiting for the other nodes'");
        deadline = absl::InfiniteFuture();
      }
    }
  }

  // Returns whether the worker failed of its own accord.
  bool NoteExit(int local_rank, int status) {
    if (status == 0) {
      liaison_.ReportExit(me_.rank + local_rank);
      return false;
    }
    const auto index = static_cast<size_t>(local_rank);
    WorkerFailure failure = {me_.rank + local_rank, workers_->pids()[index], status,
                             workers_->LastLinesOfStderr(local_rank), error_files_[index]};
    const bool first_hand = me_.world_size == 1 || !failure.IsCasualty();
    if (first_hand || !failure_) failure_ = std::move(failure);
    return first_hand;
  }

  // For a node whose workers have succeeded while the store is out of reach.
  Ending FinishAlone() {
    liaison_.AnnounceSuccess();
    Lock lock(mutex_);
    // Other nodes' workers may still need their store.
    while (setup_.worker_store != nullptr && !interrupted() && !ending_) {
      lock.unlock();
      const bool needed = setup_.worker_store->CountTorchConnections() > 0;
      lock.lock();
      if (!needed) break;
      AwaitUntil(lock, Now() + absl::Milliseconds(100), [this] { return interrupted(); });
    }
    return ending_.value_or(Ending{.outcome = Ending::Outcome::kFinished, .last = true});
  }

  void Conclude(const Ending& proposal, AttemptResult& result) {
    Lock lock(mutex_);
    const bool own = !ending_ || ending_->cause != proposal.cause || !settled_;
    std::optional<Ending> settled = settled_ ? ending_ : std::nullopt;
    const bool in_contact = in_contact_;
    lock.unlock();
    const bool finished = proposal.outcome == Ending::Outcome::kFinished;
    if (!settled && !finished && in_contact) settled = liaison_.Settle(proposal, {Now()});
    result.ending = settled.value_or(proposal);
    const absl::Time stop_deadline = Now() + options_.grace;
    if (!finished) {
      const std::jthread herald([&] {
        if (own && result.ending.cause == proposal.cause) liaison_.Announce(result.ending);
      });
      StopWorkers(result.ending, stop_deadline);
    }
    if (workers_ != nullptr && result.ending.outcome == Ending::Outcome::kFinished) {
      ReleaseLeftovers(stop_deadline);
    } else if (workers_ != nullptr) {
      StopLeftovers(stop_deadline);
    }
    lock.lock();
    std::unique_ptr<Workers> workers = std::move(workers_);
    lock.unlock();
    workers.reset();

    result.go_on = !result.ending.last && !interrupted() && result.fault.ok();
    if (result.go_on && !settled) {
      // A store that knows this node will not start the next attempt while this one seems to run.
      liaison_.Settle(result.ending,
                      {Now() + options_.timeout,
                       [this] { return interrupted() || station_.locator.config().embedded(); }});
    }
    if (!finished && !result.go_on) {
      const bool local = failure_ && failure_->Describe().cause == result.ending.cause;
      WriteErrorFile(result.ending.cause, local ? &*failure_ : nullptr);
    }
  }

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

  // After a job that succeeded. `deadline` counts only if they cannot outlive the launcher.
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

  // After any other ending. They share the workers' `deadline`, so that the whole stop fits in the
  // time that the other nodes wait for this one.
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

  Station& station_;
  const Options& options_;
  const Membership me_;
  std::vector<std::string> error_files_;
  // The most telling one so far.
  std::optional<WorkerFailure> failure_;

  std::mutex mutex_;
  std::condition_variable changed_;
  // Guarded by mutex_. Only the supervisor's thread sets `workers_`, so it reads that freely.
  std::optional<Ending> ending_;
  bool settled_ = false;
  bool in_contact_ = true;
  bool signalled_ = false;
  // The first worker may be running before `workers_` is set.
  bool starting_ = false;
  std::vector<int> held_signals_;
  // Local ranks and statuses, in the order of exiting.
  std::vector<std::pair<int, int>> exits_;
  std::unique_ptr<Workers> workers_;

  Setup setup_;
  Liaison liaison_;
};

}  // namespace

AttemptResult RunAttempt(Station& station, const JoinOptions& join) {
  return Supervisor(station, join).Run();
}

}  // namespace muster::launcher
