#include "check/preflight.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/message_text.h"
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

// Joins the check's job and runs the check. Returns nullopt if the other nodes turn out to have
// finished theirs.
absl::StatusOr<std::optional<NodeVerdict>> RunPreflight(absl::Duration last_call, Options options,
                                                        discovery::StoreLocator& locator,
                                                        const Deadline& deadline) {
  const discovery::RendezvousConfig& config = locator.config();
  options.hosts_required = config.hosts_from_user;
  options.single_node_job = config.nodes_max == 1;
  JoinOptions join = JoinOptionsOfCheck(config, options);
  join.timeout = WholeSecondsUntil(deadline.time);
  if (config.nodes_max == 1) {
    join.world_size = 1;
    join.hosts.clear();
    join.listed_as.clear();
    options.hosts_required = false;
  } else {
    join.world_size_min = config.nodes_min;
    join.world_size = std::min<int>(2 * config.nodes_max, kWorldSizeMax);
    join.spares = *join.world_size - config.nodes_max;
    join.last_call = std::min(
        last_call, config.nodes_min < config.nodes_max ? kLastCallIfElastic : kLastCallForSpares);
  }
  MUSTER_ASSIGN_OR_RETURN(Client client, ConnectForCheck(locator, options, deadline));
  ClientOptions status_options = locator.OptionsFor(client.address(), config.job);
  status_options.timeout = absl::Seconds(1);
  MUSTER_ASSIGN_OR_RETURN(Client status_client, Client::Create(status_options));

  std::atomic<bool> joining = join.world_size != 1;
  // A node that comes late takes no part in a check, so the verdict of the running job stays.
  if (joining && JobHasStarted(status_client)) return std::nullopt;
  WithdrawVerdictBeforeJoin(client, config);
  std::atomic<bool> late = false;
  // This thread cancels the join if the job starts without this node, and cancels the check on a
  // stop signal.
  const std::jthread join_canceller([&](const std::stop_token& stop) {
    const absl::Duration interval = kStatusPollInterval * std::max(config.nodes_max / 8, 1);
    for (absl::Time next = Now() + interval; !stop.stop_requested();
         absl::SleepFor(absl::Milliseconds(20))) {
      if (joining && Now() >= next) {
        late = JobHasStarted(status_client) && joining;
        next = Now() + interval;
      }
      if (late || deadline.cancelled()) return client.Close();
    }
  });
  const absl::StatusOr<Membership> membership = client.Join(join);
  joining = false;
  if (late) return std::nullopt;
  MUSTER_RETURN_IF_ERROR(ExplainLostStore(membership.status(), config));
  MUSTER_RETURN_IF_ERROR(locator.AdoptTokenOf(client));
  const std::vector<std::string> hosts = join.hosts.empty() ? join.hosts : config.hosts;
  absl::StatusOr<NodeVerdict> verdict = RunCheck(client, config.job, join, hosts, options);
  if (!verdict.ok()) return ExplainLostStore(verdict.status(), config);
  return *std::move(verdict);
}

}  // namespace

absl::StatusOr<PreflightVerdict> CheckBeforeRun(const Options& options, absl::Duration last_call,
                                                absl::Duration join_timeout,
                                                discovery::StoreLocator& locator,
                                                const Deadline& deadline) {
  auto result = RunPreflight(last_call, options, locator, deadline);
  while (discovery::StoreWentAway(result.status()) && !deadline.Passed())
    result = RunPreflight(last_call, options, locator, deadline);
  MUSTER_ASSIGN_OR_RETURN(const std::optional<NodeVerdict> preflight, std::move(result));
  if (!preflight) return PreflightVerdict();
  PrintReport(Render(preflight->summary));

  const uint32_t usable = preflight->usable_nodes;
  if (const int needed = locator.config().nodes_min; std::cmp_less(usable, needed)) {
    return Failure(absl::StrCat("the job was not started: it needs ",
                                Count(static_cast<uint64_t>(needed), "node"), ", and ", usable,
                                " passed the check"))
        .Hint("replace the bad nodes, add spares, or lower the minimum with --nnodes MIN:MAX");
  }
  const int gpus = preflight->gpus;
  if (preflight->is_usable) return PreflightVerdict{gpus};
  Error error = Failure("this node did not pass the check, so the job goes on without it");
  if (locator.config().stays_if_left_out) {
    PrintWarning(error.Note("it waits for the job's result").Text());
    return PreflightVerdict{gpus, /*is_left_out=*/true};
  }
  locator.HostUntilDone(join_timeout, deadline.cancelled);
  return error;
}

std::vector<std::string> CommandToCheckAlone(const Options& options, bool single_node_job) {
  return {"/proc/self/exe", kCheckAloneCommand, options.allow_uneven ? "1" : "0",
          single_node_job ? "1" : "0"};
}

absl::Status CheckAlone(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3) return UsageError("this command is for `muster run --check` alone");
  Options options;
  options.allow_uneven = arguments[0] == "1";
  options.single_node_job = arguments[1] == "1";
  // The node has no others to be compared with, so it must have the GPUs that it had at first.
  const bool is_first = !absl::SimpleAtoi(arguments[2], &options.required_gpus);
  if (is_first) options.required_gpus = 0;
  options.credentials.without_tls = true;
  discovery::RendezvousConfig config;
  config.job = kDefaultJob;
  config.credentials = options.credentials;
  discovery::StoreLocator locator(config);
  options.wants_report = true;
  MUSTER_ASSIGN_OR_RETURN(const NodeVerdict verdict, CheckNodes(locator, options, kDefaultTimeout));
  const Report report = verdict.report.value_or(Report());
  if (is_first || !verdict.is_usable) PrintReport(Render(verdict.summary));
  const std::string fault =
      report.findings().empty() ? "it is not healthy" : report.findings(0).message();
  WriteAll(STDOUT_FILENO, absl::StrCat(verdict.gpus, "\n", verdict.is_usable ? "" : fault));
  return absl::OkStatus();
}

}  // namespace muster::check
