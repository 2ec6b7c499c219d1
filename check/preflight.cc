#include "check/preflight.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/random_hex.h"
#include "base/time.h"
#include "check/check_nodes.h"
#include "check/common/check.pb.h"
#include "check/report/render_report.h"
#include "check/run/run_check.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// Once the minimum number of nodes has joined, the check waits this long for more: for spares in a
// job of fixed size, or for further nodes in an elastic job.
constexpr absl::Duration kLastCallForSpares = absl::Seconds(3);
constexpr absl::Duration kLastCallIfElastic = absl::Seconds(15);
constexpr absl::Duration kStatusPollInterval = absl::Milliseconds(200);

// Returns whether the nodes of `client`'s job have finished their check, which shows in that they
// are joining the job itself or running it.
bool JobHasStarted(Client& client) {
  v1::StoreStatus status;
  if (!FromJson(client.StatusJson().value_or("{}"), status) || status.jobs().empty()) return false;
  const v1::JobStatus& job = status.jobs(0);
  return (job.has_attempt() && !job.attempt().has_ending()) || job.joining() > 0;
}

struct PreflightResult {
  Report report;
  int node = 0;
  bool alone = false;
};

// Joins the check's job and runs the check. If the other nodes turn out to have finished theirs,
// this sets `alone` and fails as kUnavailable. The caller then tries again, and that checks this
// node by itself.
absl::StatusOr<PreflightResult> RunPreflight(absl::Duration last_call, Options options,
                                             discovery::StoreLocator& locator,
                                             const Deadline& deadline, bool& alone) {
  const discovery::RendezvousConfig& config = locator.config();
  options.hosts_required = config.hosts_from_user;
  options.single_node_job = config.nodes_max == 1;
  JoinOptions join = JoinOptionsOfCheck(config, options);
  join.timeout = WholeSecondsUntil(deadline.time);
  if (alone || config.nodes_max == 1) {
    join.world_size = 1;
    join.hosts.clear();
    options.hosts_required = false;
  } else {
    join.world_size_min = config.nodes_min;
    join.world_size = std::min<int>(2 * config.nodes_max, kWorldSizeMax);
    join.spares = *join.world_size - config.nodes_max;
    join.last_call = std::min(
        last_call, config.nodes_min < config.nodes_max ? kLastCallIfElastic : kLastCallForSpares);
  }
  const std::string job = alone ? absl::StrCat(config.job, "/", RandomHex(8)) : config.job;
  // A store that another node hosts does not let nodes without a token hold a rendezvous of their
  // own, so a node that is checked alone hosts its own store.
  discovery::RendezvousConfig own_config;
  own_config.job = job;
  own_config.credentials = config.credentials;
  discovery::StoreLocator own_locator(own_config);
  discovery::StoreLocator& chosen_locator =
      alone && config.hosted_by_node() ? own_locator : locator;
  MUSTER_ASSIGN_OR_RETURN(Client client, ConnectForCheck(chosen_locator, job, deadline));
  ClientOptions status_options = chosen_locator.OptionsFor(client.address(), config.job);
  status_options.timeout = absl::Seconds(1);
  MUSTER_ASSIGN_OR_RETURN(Client status_client, Client::Create(status_options));

  std::atomic<bool> joining = join.world_size != 1;
  std::atomic<bool> late = false;
  // This thread cancels the join if the job starts without this node, and cancels the check on a
  // stop signal.
  const std::jthread join_canceller([&](const std::stop_token& stop) {
    for (absl::Time next = Now(); !stop.stop_requested(); absl::SleepFor(absl::Milliseconds(20))) {
      if (joining && Now() >= next) {
        late = JobHasStarted(status_client) && joining;
        next = Now() + kStatusPollInterval * std::max(config.nodes_max / 8, 1);
      }
      if (late || deadline.cancelled()) return client.Close();
    }
  });
  const absl::StatusOr<Membership> membership = client.Join(join);
  joining = false;
  if (late) {
    alone = true;
    return absl::UnavailableError("the others have had their check");
  }
  MUSTER_RETURN_IF_ERROR(membership.status());
  MUSTER_RETURN_IF_ERROR(chosen_locator.AdoptTokenOf(client));
  MUSTER_ASSIGN_OR_RETURN(Report report, RunCheck(client, job, join, options));
  return PreflightResult{std::move(report), membership->node_rank, alone};
}

}  // namespace

absl::StatusOr<std::vector<std::string>> CheckBeforeRun(const Options& options,
                                                        absl::Duration last_call,
                                                        absl::Duration join_timeout,
                                                        discovery::StoreLocator& locator,
                                                        const Deadline& deadline) {
  bool alone = false;
  absl::StatusOr<PreflightResult> preflight =
      RunPreflight(last_call, options, locator, deadline, alone);
  while (discovery::StoreWentAway(preflight.status()) && !deadline.Passed()) {
    preflight = RunPreflight(last_call, options, locator, deadline, alone);
  }
  MUSTER_RETURN_IF_ERROR(preflight.status());
  const Report& report = preflight->report;
  WriteAll(STDERR_FILENO, Render(report) + "\n");

  const auto usable = std::count_if(report.nodes().begin(), report.nodes().end(),
                                    [](const Node& node) { return node.usable(); });
  const int needed = preflight->alone ? 1 : locator.config().nodes_min;
  if (usable < needed) {
    return Failure(absl::StrCat("the job was not started: it needs ",
                                Count(static_cast<uint64_t>(needed), "node"), ", and ", usable,
                                " passed the check"))
        .Hint("replace the bad nodes, add spares, or lower the minimum with --nnodes MIN:MAX");
  }
  if (const Node& node = report.nodes(preflight->node); node.usable()) {
    // Alone, the node has no others to be compared with, so it must have the GPUs that it had.
    return std::vector<std::string>{"/proc/self/exe", kRecheckCommand,
                                    absl::StrCat(report.backend() == "nccl" ? node.gpus_size() : 0),
                                    options.allow_uneven ? "1" : "0",
                                    locator.config().nodes_max == 1 ? "1" : "0"};
  }
  locator.HostUntilDone(join_timeout, deadline.cancelled);
  return Failure("this node did not pass the check, so the job goes on without it");
}

absl::Status CheckAgain(const std::vector<std::string>& arguments) {
  Options options;
  if (arguments.size() != 3 || !absl::SimpleAtoi(arguments[0], &options.required_gpus))
    return UsageError("this command is for `muster run --check` alone");
  options.allow_uneven = arguments[1] == "1";
  options.single_node_job = arguments[2] == "1";
  options.credentials.without_tls = true;
  discovery::RendezvousConfig config;
  config.job = kDefaultJob;
  config.credentials = options.credentials;
  discovery::StoreLocator locator(config);
  MUSTER_ASSIGN_OR_RETURN(const Report report, CheckNodes(locator, options, kDefaultTimeout));
  if (report.nodes(0).usable()) return absl::OkStatus();
  WriteAll(STDOUT_FILENO, report.findings().empty() ? Verdict_Name(report.verdict())
                                                    : report.findings(0).message());
  return absl::OkStatus();
}

}  // namespace muster::check
