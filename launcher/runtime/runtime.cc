#include "launcher/runtime/runtime.h"

#include <atomic>

#include "base/console.h"
#include "base/time.h"
#include "launcher/agent/agent.h"
#include "launcher/preload/preloader.h"
#include "launcher/probes/worker_probes.h"
#include "launcher/runtime/node_checker.h"
#include "launcher/runtime/peer_links.h"
#include "launcher/runtime/prepare_workers.h"
#include "launcher/runtime/store_link.h"
#include "launcher/runtime/worker_network.h"
#include "launcher/runtime/worker_store.h"

namespace muster::launcher {
namespace {

// An Alarm may fire a little early, and takes no infinite delay.
constexpr absl::Duration kAlarmSlack = absl::Milliseconds(1);
constexpr absl::Duration kAlarmDelayMax = absl::Hours(1);

class Runtime {
 public:
  Runtime(const LauncherParts& parts, AgentConfig config)
      : parts_(parts),
        agent_(std::move(config), Now()),
        alarm_(loop_, [this] { Step(Tick{}); }),
        peers_(loop_, parts.peer_listener, [this](const Event& event) { Step(event); }),
        store_(loop_, parts.locator, [this](const Event& event) { Step(event); }),
        checker_(parts.check, [this](NodeChecked checked) { Post(std::move(checked)); }) {}

  Exit Run() {
    if (parts_.options.preload) {
      preloader_.emplace(loop_, parts_.options, parts_.program,
                         VariablesOfForkServer(parts_.options),
                         [this](const Event& event) { Step(event); });
      loop_.Post([this] { preloader_->Start(); });
    }
    Post(Tick{});
    const Signals::Scope scope(parts_.signals, [this](int number, bool stops) {
      if (stops) loop_.Post([this] { store_.MarkStopping(); });
      Post(SignalReceived{number, stops});
    });
    loop_.Run();
    latest_search_ = 0;
    peers_.Shutdown();
    if (exit_.cause) {
      WriteErrorFile(*exit_.cause, exit_.failed_local_rank
                                       ? &workers_->FailureOf(*exit_.failed_local_rank)
                                       : nullptr);
    }
    DropWorkers();
    return exit_;
  }

 private:
  // Any thread may call this.
  void Post(Event event) {
    loop_.Post([this, event = std::move(event)] { Step(event); });
  }

  void Step(const Event& event) {
    for (Action& action : agent_.Step(event, Now()))
      std::visit([this](auto& specific) { Perform(specific); }, action);
    alarm_.Set(std::min(Until(agent_.next_tick()) + kAlarmSlack, kAlarmDelayMax));
  }

  static void Perform(const Print& print) {
    if (print.kind == Print::Kind::kInfo) PrintInfo(print.text);
    if (print.kind == Print::Kind::kWaiting) PrintWaiting(print.text);
    if (print.kind == Print::Kind::kWarning) PrintWarning(print.text);
  }

  void Perform(CallStore& call) { store_.Call(std::move(call)); }
  void Perform(const SwitchJob& change) { store_.SwitchJob(change.job); }
  void Perform(const DialPeer& dial) { peers_.Dial(dial); }
  void Perform(const SendToPeer& send) { peers_.Send(send.link, send.message); }
  void Perform(const ClosePeer& close) { peers_.Close(close.link); }

  void Perform(const OpenWorkerStore& open) {
    worker_store_.reset();
    absl::StatusOr<std::unique_ptr<WorkerStore>> opened = WorkerStore::Open(
        parts_.locator.config(), parts_.options, open.on_loopback, store_.server(),
        [this](const v1::Problem& problem) { Post(WorkerStoreFinding{problem}); });
    if (!opened.ok()) return Post(WorkerStoreOpened{open.id, opened.status()});
    worker_store_ = *std::move(opened);
    worker_store_->Admit({open.addresses, {}});
    const Server& server = worker_store_->server();
    Post(WorkerStoreOpened{open.id, absl::OkStatus(), server.port(), server.identity()});
  }
  void Perform(const AdmitWorkers& admit) {
    // Every node has found this one by now, so the port can be freed for rank 0.
    if (parts_.options.rank_zero_hosts_store) return worker_store_.reset();
    worker_store_->Admit(admit);
  }
  void Perform(ExpectWorkers& expect) {
    if (worker_store_ != nullptr) worker_store_->server().ExpectWorkers(std::move(expect.workers));
  }
  void Perform(const CloseWorkerStore& /*close*/) { worker_store_.reset(); }

  void Perform(const FindLeader& search) {
    latest_search_ = search.id;
    set_up_thread_.Post([this, search] {
      Post(LeaderFound{search.id,
                       FindLeaderAddress(search, [&] { return latest_search_ != search.id; })});
    });
  }

  void Perform(const StartWorkers& start) {
    DropWorkers();
    latest_search_ = 0;
    const Session& session = store_.session();
    const absl::StatusOr<std::string> token = session.TokenFor(session.job());
    if (!token.ok()) return Post(WorkersStarted{token.status()});
    StoreAccess access = {session.address(), session.job(), parts_.locator.config().credentials};
    access.credentials.token = *token;
    const absl::StatusOr<ForkWorkers> fork = preloader_ ? preloader_->BeginStart() : ForkWorkers();
    if (!fork.ok()) return Post(WorkersStarted{fork.status()});
    set_up_thread_.Post([this, start, access, fork] {
      if (const absl::Status started = StartProcesses(start, access, *fork); !started.ok())
        Post(WorkersStarted{started});
    });
  }

  // Runs on `set_up_thread_`.
  absl::Status StartProcesses(const StartWorkers& start, const StoreAccess& access,
                              ForkWorkers fork) {
    checker_.AwaitEnd();
    MUSTER_ASSIGN_OR_RETURN(WorkersToStart prepared, PrepareWorkers(parts_.options, parts_.program,
                                                                    start, access, parts_.logs));
    WorkerStdio& stdio = prepared.stdio;
    for (size_t i = 0;
         const auto& buffer : kept_output_.AddAttempt(start.attempt.number(), start.place)) {
      stdio.routes[stdio.workers[i].stdout_route].kept = buffer;
      stdio.routes[stdio.workers[i++].stderr_route].kept = buffer;
    }
    prepared.fork = std::move(fork);
    prepared.peer_listener = parts_.peer_listener;
    const auto probes = std::make_shared<WorkerProbes>(parts_.options.watch.enabled, start.place);
    probes->AddHook(start.attempt.world_size(), prepared);
    MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<WorkerProcesses> workers,
                            WorkerProcesses::Start(std::move(prepared)));
    loop_.Post([this, workers, probes] {
      workers_ = workers;
      probes_ = probes;
      probes->Start(workers->pids(), [this](Event event) { Post(std::move(event)); });
      Step(WorkersStarted{workers->pids()});
      if (preloader_) preloader_->EndStart(workers->was_forked());
      workers->Watch([this, raw = probes.get(), processes = workers.get()](Event event) {
        if (auto* exited = std::get_if<WorkerExited>(&event)) {
          exited->had_hook = raw->NoteExit(exited->local_rank);
          if (exited->has_failed())
            exited->digest = processes->FailureOf(exited->local_rank).Digest(exited->had_hook);
          if (preloader_ && exited->how != WorkerExited::How::kSucceeded)
            loop_.Post([this] { preloader_->Hurry(); });
        }
        Post(std::move(event));
      });
    });
    return absl::OkStatus();
  }

  // Their last output may have to wait for the console, so that is where they are destroyed.
  void DropWorkers() {
    if (workers_ == nullptr) return;
    workers_->StopWatching();
    probes_.reset();
    ConsoleQueue& console = parts_.console;
    console.Post(
        [&console, workers = std::exchange(workers_, nullptr), release = releases_]() mutable {
          if (!release) workers->KillAll();
          console.PostForStdout([last = std::move(workers), release] {
            if (release) last->ReleaseLeftovers();
          });
        });
  }

  void Perform(const InspectWorkers& inspect) { probes_->Inspect(inspect.question); }
  void Perform(const ExtendLease& extend) {
    workers_->Send({KeeperCommand::Kind::kExtendLease, ToKeeperTime(extend.lease_end)});
  }
  void Perform(const SignalWorkers& signal) {
    workers_->Send(
        {signal.stops ? KeeperCommand::Kind::kStop : KeeperCommand::Kind::kSignal, signal.number});
  }
  void Perform(const KillWorkers& /*kill*/) { workers_->Send({KeeperCommand::Kind::kKillAll}); }
  void Perform(const TerminateLeftovers& /*terminate*/) {
    workers_->Send({KeeperCommand::Kind::kTerminateAll});
  }
  void Perform(const ReleaseLeftovers& /*release*/) { releases_ = true; }

  void Perform(const CheckNode& check) { checker_.Start(check.id); }
  void Perform(const CancelCheck& /*cancel*/) { checker_.Cancel(); }
  void Perform(const ReadOutput& read) {
    v1::LogsAnswer answer;
    answer.set_id(read.question.id());
    *answer.mutable_output() = kept_output_.Read(read.question.request());
    Post(OutputRead{std::move(answer)});
  }

  void Perform(Exit& exit) {
    exit_ = std::move(exit);
    loop_.Stop();
  }

  const LauncherParts& parts_;
  // Every thread posts to the loop, so it is declared first and outlives them.
  EventLoop loop_;
  Agent agent_;
  Alarm alarm_;
  PeerLinks peers_;
  StoreLink store_;
  NodeChecker checker_;
  std::optional<Preloader> preloader_;
  KeptOutput kept_output_;
  std::unique_ptr<WorkerStore> worker_store_;
  std::shared_ptr<WorkerProbes> probes_;
  std::shared_ptr<WorkerProcesses> workers_;
  bool releases_ = false;
  // A search for the leader stops early once it is not this one.
  std::atomic<uint64_t> latest_search_ = 0;
  TaskThread set_up_thread_;
  Exit exit_;
};

}  // namespace

Exit RunAgent(const LauncherParts& parts, AgentConfig config) {
  return Runtime(parts, std::move(config)).Run();
}

}  // namespace muster::launcher
