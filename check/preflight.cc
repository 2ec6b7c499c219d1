#include "check/preflight.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/console.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/time.h"
#include "check/check_nodes.h"
#include "check/common/check.pb.h"
#include "check/report/render_report.h"
#include "check/run/run_check.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

// Before a run, the check waits this long for nodes beyond the minimum.
constexpr absl::Duration kSpareCall = absl::Seconds(3);
constexpr absl::Duration kElasticCall = absl::Seconds(15);
constexpr absl::Duration kLookInterval = absl::Milliseconds(200);

// Whether the nodes of `client`'s job are past their check: they are joining, or running.
bool IsUnderWay(Client& client) {
  v1::StoreStatus status;
  if (!FromJson(client.StatusJson().value_or("{}"), status) || status.jobs().empty()) return false;
  const v1::JobStatus& job = status.jobs(0);
  return (job.has_attempt() && !job.attempt().has_ending()) || job.joining() > 0;
}

struct Preflight {
  Report report;
  int node = 0;
  bool alone = false;
};

// A node that comes after the others have had their check is checked alone.
absl::StatusOr<Preflight> RunPreflight(absl::Duration last_call, Options options,
                                       discovery::StoreLocator& locator, const Deadline& deadline,
                                       bool& alone) {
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
    join.last_call =
        std::min(last_call, config.nodes_min < config.nodes_max ? kElasticCall : kSpareCall);
  }
  const std::string job = alone ? absl::StrCat(config.job, "/", RandomHex(8)) : config.job;
  // A store that a node hosts makes no roster of nodes without a token, so this one hosts its own.
  discovery::RendezvousConfig own_config;
  own_config.job = job;
  own_config.credentials = config.credentials;
  discovery::StoreLocator own_locator(own_config);
  discovery::StoreLocator& place = alone && config.embedded() ? own_locator : locator;
  MUSTER_ASSIGN_OR_RETURN(Client client, ConnectForCheck(place, job, deadline));
  ClientOptions looking = place.OptionsFor(client.address(), config.job);
  looking.timeout = absl::Seconds(1);
  MUSTER_ASSIGN_OR_RETURN(Client onlooker, Client::Create(looking));

  std::atomic<bool> joining = join.world_size != 1;
  std::atomic<bool> late = false;
  const std::jthread lookout([&](const std::stop_token& over) {
    for (absl::Time next = Now(); !over.stop_requested(); absl::SleepFor(absl::Milliseconds(20))) {
      if (joining && Now() >= next) {
        late = IsUnderWay(onlooker) && joining;
        next = Now() + kLookInterval * std::max(config.nodes_max / 8, 1);
      }
      if (late || deadline.cancelled()) return client.Close();
    }
  });
  const absl::StatusOr<Membership> me = client.Join(join);
  joining = false;
  if (late) {
    alone = true;
    return absl::UnavailableError("the others have had their check");
  }
  MUSTER_RETURN_IF_ERROR(me.status());
  MUSTER_RETURN_IF_ERROR(place.TakeTokenOf(client));
  MUSTER_ASSIGN_OR_RETURN(Report report, RunCheck(client, job, join, options));
  return Preflight{std::move(report), me->node_rank, alone};
}

// The others need the store that this node hosts, though it is not among them.
void HostUntilDone(Server& server, const Deadline& deadline, absl::Duration timeout) {
  PrintInfo("this node stays out of the job, but goes on hosting its store");
  // Between attempts, and before the first, there are no members for a while.
  absl::Time until = Now() + timeout;
  absl::SleepFor(absl::Seconds(1));
  while (Now() < until && !deadline.cancelled()) {
    if (server.CountMembers() > 0) until = Now() + absl::Seconds(5);
    absl::SleepFor(kLookInterval);
  }
}

}  // namespace

absl::Status CheckBeforeRun(const Options& options, absl::Duration last_call,
                            absl::Duration join_timeout, discovery::StoreLocator& locator,
                            const Deadline& deadline) {
  bool alone = false;
  absl::StatusOr<Preflight> preflight = RunPreflight(last_call, options, locator, deadline, alone);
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
  if (report.nodes(preflight->node).usable()) return absl::OkStatus();
  if (locator.server() != nullptr) HostUntilDone(*locator.server(), deadline, join_timeout);
  return Failure("this node did not pass the check, so the job goes on without it");
}

}  // namespace muster::check
