#include "launcher/main_loop.h"

#include <unistd.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/system/child_process.h"
#include "base/this_host.h"
#include "base/time.h"
#include "launcher/attempt_bootstrap.h"
#include "launcher/run_attempt.h"
#include "launcher/worker_command.h"
#include "launcher/worker_failure.h"
#include "proto/command.h"

namespace muster::launcher {
namespace {

// The time that a stop may take beyond Options::grace, to kill the workers and to tell the store
// and the other launchers.
constexpr absl::Duration kStopMargin = absl::Seconds(20);
// After `muster serve` restarts, the running nodes get this long to rejoin before waiting ones do.
// Otherwise spares could start a second copy of the job.
constexpr absl::Duration kRestoreTime = absl::Seconds(8);
// The pre-flight has already gathered the nodes, so a long last call would only wait for those that
// failed it.
constexpr absl::Duration kLastCallAfterPreflight = absl::Seconds(5);

// Returns the options with which this node joins each rendezvous.
absl::StatusOr<JoinOptions> MakeJoinOptions(const Options& options,
                                            const discovery::RendezvousConfig& config) {
  JoinOptions join;
  join.sized_in_nodes = true;
  join.world_size = config.nodes_max;
  join.world_size_min = config.nodes_min;
  join.world_size_source = config.nodes_source;
  join.last_call = options.last_call;
  join.rank = config.node_rank;
  join.rank_count = options.workers;
  join.hosts = config.hosts;
  join.supervises = true;
  join.hold_place = options.grace + kStopMargin;
  // Only the program's file name must agree, since its folder may differ from node to node. Nodes
  // of different roles may run different programs.
  join.agree["the program of role " + Quoted(options.role)] =
      Printable(std::filesystem::path(options.program.name).filename().string());
  join.agree["--max-restarts"] = absl::StrCat(options.max_restarts);
  std::map<std::string, std::string> work;
  const std::string role = " of role " + Quoted(options.role);
  MUSTER_ASSIGN_OR_RETURN(work["the script's arguments" + role],
                          DigestOfArguments(options.program));
  if (config.given_name.empty()) {
    work["the user" + role] = Printable(UserName(geteuid()));
    work["the program's path" + role] = Printable(FullPathIfFile(options.program.name));
    // The working folder matters because modules, and the files that arguments name, are looked up
    // there.
    std::error_code deleted;
    work["the working folder" + role] = Printable(std::filesystem::current_path(deleted).string());
    // At `muster serve`, a node with no job name and no node rank could belong to any job, so these
    // values must agree too.
    if (!config.hosted_by_node() && !config.node_rank) join.agree.insert(work.begin(), work.end());
  }
  // The store uses `work` to tell this job's spares from another job's. A job of one node has no
  // spares.
  if (config.nodes_max > 1) {
    MUSTER_ASSIGN_OR_RETURN(join.work,
                            ShortDigest(absl::StrJoin(work, "\n", absl::PairFormatter("="))));
  }
  return join;
}

class Launcher {
 public:
  Launcher(const Options& options, const discovery::RendezvousConfig& config,
           std::vector<std::string> program, JoinOptions join)
      : signals_(options.stop_signals, options.grace + kStopMargin),
        logs_(options),
        locator_(config),
        context_{options, locator_, signals_, logs_, std::move(program)},
        join_(std::move(join)) {}

  absl::Status Run(const Preflight& preflight) {
    const Options& options = context_.options;
    MUSTER_RETURN_IF_ERROR(
        logs_.Prepare(options.elastic_id.empty() ? locator_.config().job : options.elastic_id));
    if (preflight) MUSTER_RETURN_IF_ERROR(UnlessStopped(preflight(locator_, MakeDeadline())));
    while (true) {
      const absl::Status joined = Join();
      if (absl::IsOutOfRange(joined)) {
        PrintInfo("the job finished without needing this spare node");
        return absl::OkStatus();
      }
      MUSTER_RETURN_IF_ERROR(UnlessStopped(joined));
      MUSTER_RETURN_IF_ERROR(locator_.AdoptTokenOf(*context_.client));
      const AttemptResult result = Interruptibly([this] { return RunAttempt(context_, join_); });
      MUSTER_RETURN_IF_ERROR(result.start_error);
      if (result.ending.outcome == Ending::Outcome::kFinished) return absl::OkStatus();
      if (!result.rejoin) return DescribeEnding(result.ending);
      AnnounceRestart(result.ending);
      // In an elastic job, a node no longer asks for its node rank after the first attempt. The
      // nodes keep the order that they had in the last one.
      if (join_.world_size_min != join_.world_size) join_.rank.reset();
    }
  }

 private:
  Deadline MakeDeadline() const {
    return {Now() + context_.options.timeout, [this] { return signals_.stopped_by() != 0; }};
  }

  // Returns `status`, except that an error after a stop signal is replaced by one that names the
  // signal.
  absl::Status UnlessStopped(absl::Status status) const {
    if (status.ok() || signals_.stopped_by() == 0) return status;
    return Failure("stopped by " + SignalName(signals_.stopped_by()));
  }

  // Runs `work`. A stop signal closes the client, which cancels any call that `work` is waiting in,
  // unless `work` has installed a signal handler of its own.
  template <typename Work>
  std::invoke_result_t<Work> Interruptibly(Work work) {
    const Signals::Scope scope(signals_, [client = context_.client](int /*signal*/, bool stops) {
      if (stops) client->Close();
    });
    return work();
  }

  // Connects to the store if necessary, and joins the next attempt. Tries again if the store goes
  // away in the meantime.
  absl::Status Join() {
    const discovery::RendezvousConfig& config = locator_.config();
    Deadline deadline = MakeDeadline();
    for (bool store_changed = false;;) {
      if (context_.client == nullptr || !context_.client->AwaitStore(absl::ZeroDuration()).ok()) {
        MUSTER_ASSIGN_OR_RETURN(Client client, locator_.Connect(config.job, deadline));
        context_.client = std::make_shared<Client>(std::move(client));
        const Deadline restoring = {Now() + kRestoreTime, deadline.cancelled};
        while (store_changed && !config.hosted_by_node() && !restoring.Passed()) {
          absl::SleepFor(absl::Milliseconds(50));
        }
      }
      JoinOptions join = join_;
      // The timeout is rounded up, since whole seconds read better in an error.
      join.timeout =
          std::min(absl::Ceil(Until(deadline.time), absl::Seconds(1)), context_.options.timeout);
      absl::Status status = Interruptibly([&] { return context_.client->Join(join).status(); });
      if (status.ok() || signals_.stopped_by() != 0) return status;
      store_changed = discovery::StoreWentAway(status);
      if (store_changed && !deadline.Passed()) {
        context_.client.reset();
      } else if (config.nodes_max > 1 && Diagnose(status).queued) {
        deadline = MakeDeadline();  // A spare waits for as long as the job runs.
      } else if (config.nodes_min < config.nodes_max && join_.rank &&
                 absl::IsFailedPrecondition(status)) {
        join_.rank.reset();  // Another node took that node rank when the job shrank.
      } else if (config.nodes_max > 1 || !(absl::IsOutOfRange(status) || absl::IsAborted(status))) {
        // Any other error is final. The condition exempts a job of one node from the two errors
        // that spares get: it has no spares, so it was queued behind another job, and it tries
        // again.
        return status;
      }
    }
  }

  void AnnounceRestart(const Ending& ending) const {
    if (ending.outcome == Ending::Outcome::kResized) {
      return PrintInfo(Printable(ending.cause) + "; restarting with the nodes that are here");
    }
    const int used = context_.client->membership().value_or(Membership()).restart_count + 1;
    PrintWarning(
        DescribeEnding(ending)
            .Note(absl::StrCat("restart ", used, " of ", context_.options.max_restarts, " follows"))
            .Text());
  }

  Signals signals_;
  WorkerLogs logs_;
  discovery::StoreLocator locator_;
  LauncherContext context_;
  JoinOptions join_;
};

}  // namespace

absl::Status Launch(Options options, const discovery::RendezvousConfig& config,
                    const Preflight& preflight) {
  if (!config.given_name.empty()) {
    options.elastic_id = config.given_name;
  } else if (config.hosting != discovery::RendezvousConfig::Hosting::kAlone ||
             options.master_port) {
    options.elastic_id = "none";
  }
  if (options.workers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr) {
    PrintInfo("setting OMP_NUM_THREADS=1, so that the workers do not overload the CPUs");
  }
  if (preflight) options.last_call = std::min(options.last_call, kLastCallAfterPreflight);
  MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> program, FindProgram(options.program));
  if (options.virtual_local_rank) MUSTER_RETURN_IF_ERROR(DeviceOf(options.workers - 1).status());
  MUSTER_ASSIGN_OR_RETURN(JoinOptions join, MakeJoinOptions(options, config));
  return Launcher(options, config, std::move(program), std::move(join)).Run(preflight);
}

}  // namespace muster::launcher
