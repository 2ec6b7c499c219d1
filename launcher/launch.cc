#include "launcher/launch.h"

#include <unistd.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/limits.h"
#include "base/system/child.h"
#include "base/text.h"
#include "base/this_host.h"
#include "base/time.h"
#include "launcher/attempt.h"
#include "launcher/command.h"
#include "launcher/failure.h"
#include "launcher/setup.h"
#include "proto/command.h"

namespace muster::launcher {
namespace {

// Beyond the workers' grace: for killing them, and for telling the store and the peers.
constexpr absl::Duration kStopMargin = absl::Seconds(20);
// After a separate store restarts, running nodes get this long to take their places back before
// waiting ones join, so that spares do not start a second world.
constexpr absl::Duration kRestoreTime = absl::Seconds(8);
// The pre-flight has gathered the nodes, so a long last call would only wait for the bad ones.
constexpr absl::Duration kLastCallAfterPreflight = absl::Seconds(5);

absl::StatusOr<JoinOptions> MakeJoin(const Options& options,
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
  // The folder may differ from node to node. Nodes of different roles run different programs.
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
    // Modules, and the files that arguments name, are looked for there.
    std::error_code deleted;
    work["the working folder" + role] = Printable(std::filesystem::current_path(deleted).string());
    // At a shared store, nothing else tells such a node from one of another job.
    if (!config.embedded() && !config.node_rank) join.agree.insert(work.begin(), work.end());
  }
  // A job of one node has no spares.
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
        venue_(config),
        station_{options, venue_, signals_, logs_, std::move(program)},
        join_(std::move(join)) {}

  absl::Status Run(const Preflight& preflight) {
    const Options& options = station_.options;
    MUSTER_RETURN_IF_ERROR(
        logs_.Prepare(options.elastic_id.empty() ? venue_.config().job : options.elastic_id));
    if (preflight) MUSTER_RETURN_IF_ERROR(UnlessStopped(preflight(venue_, MakePatience())));
    while (true) {
      const absl::Status joined = Join();
      if (absl::IsOutOfRange(joined)) {
        PrintInfo("the job finished without needing this spare node");
        return absl::OkStatus();
      }
      MUSTER_RETURN_IF_ERROR(UnlessStopped(joined));
      MUSTER_RETURN_IF_ERROR(venue_.TakeTokenOf(*station_.client));
      const AttemptResult result = Interruptibly([this] { return RunAttempt(station_, join_); });
      MUSTER_RETURN_IF_ERROR(result.fault);
      if (result.ending.outcome == Ending::Outcome::kFinished) return absl::OkStatus();
      if (!result.go_on) return DescribeEnding(result.ending);
      AnnounceRestart(result.ending);
      // In a world that can shrink, the order of the last attempt takes the place of node ranks.
      if (join_.world_size_min != join_.world_size) join_.rank.reset();
    }
  }

 private:
  Deadline MakePatience() const {
    return {Now() + station_.options.timeout, [this] { return signals_.stopped_by() != 0; }};
  }

  absl::Status UnlessStopped(absl::Status status) const {
    if (status.ok() || signals_.stopped_by() == 0) return status;
    return Failure("stopped by " + SignalName(signals_.stopped_by()));
  }

  // Runs `work`, whose waits in the store a stop signal cuts short unless it takes signals itself.
  template <typename Work>
  std::invoke_result_t<Work> Interruptibly(Work work) {
    const Signals::Scope scope(signals_, [client = station_.client](int /*signal*/, bool stops) {
      if (stops) client->Close();
    });
    return work();
  }

  absl::Status Join() {
    const discovery::RendezvousConfig& config = venue_.config();
    Deadline deadline = MakePatience();
    for (bool store_changed = false;;) {
      if (station_.client == nullptr || !station_.client->AwaitStore(absl::ZeroDuration()).ok()) {
        MUSTER_ASSIGN_OR_RETURN(Client client, venue_.Connect(config.job, deadline));
        station_.client = std::make_shared<Client>(std::move(client));
        const Deadline restoring = {Now() + kRestoreTime, deadline.cancelled};
        while (store_changed && !config.embedded() && !restoring.Passed()) {
          absl::SleepFor(absl::Milliseconds(50));
        }
      }
      JoinOptions join = join_;
      // Whole seconds read better in a diagnosis.
      join.timeout =
          std::min(absl::Ceil(Until(deadline.time), absl::Seconds(1)), station_.options.timeout);
      absl::Status status = Interruptibly([&] { return station_.client->Join(join).status(); });
      if (status.ok() || signals_.stopped_by() != 0) return status;
      store_changed = discovery::StoreWentAway(status);
      if (store_changed && !deadline.Passed()) {
        station_.client.reset();
      } else if (config.nodes_max > 1 && Diagnose(status).queued) {
        deadline = MakePatience();  // A spare waits for as long as the job runs.
      } else if (config.nodes_min < config.nodes_max && join_.rank &&
                 absl::IsFailedPrecondition(status)) {
        join_.rank.reset();  // A survivor has moved up to that node rank.
      } else if (config.nodes_max > 1 || !(absl::IsOutOfRange(status) || absl::IsAborted(status))) {
        return status;  // A job of one node has no spares: what queues behind it is another job.
      }
    }
  }

  void AnnounceRestart(const Ending& ending) const {
    if (ending.outcome == Ending::Outcome::kResized) {
      return PrintInfo(Printable(ending.cause) + "; restarting with the nodes that are here");
    }
    const int used = station_.client->membership().value_or(Membership()).restart_count + 1;
    PrintWarning(
        DescribeEnding(ending)
            .Note(absl::StrCat("restart ", used, " of ", station_.options.max_restarts, " follows"))
            .Text());
  }

  Signals signals_;
  WorkerLogs logs_;
  discovery::StoreLocator venue_;
  Station station_;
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
  MUSTER_ASSIGN_OR_RETURN(JoinOptions join, MakeJoin(options, config));
  return Launcher(options, config, std::move(program), std::move(join)).Run(preflight);
}

}  // namespace muster::launcher
