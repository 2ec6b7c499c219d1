#include "cli/checking.h"

#include <unistd.h>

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
#include "check/check.h"
#include "check/render.h"
#include "proto/messages.h"

namespace muster::cli {
namespace {

// Before a run, the check waits this long for nodes beyond the minimum.
constexpr absl::Duration kSpareCall = absl::Seconds(3);
constexpr absl::Duration kElasticCall = absl::Seconds(15);
constexpr absl::Duration kLookInterval = absl::Milliseconds(200);

// Between rounds, nodes wait for each other's tests as a matter of course.
void ShowWait(const std::string& text) {
  if (!text.starts_with("all-gather")) PrintWaiting(text);
}

JoinOptions RollCallOf(const launcher::Plan& plan, const check::Options& options) {
  JoinOptions join;
  join.sized_in_nodes = true;
  join.world_size = plan.nodes_max;
  join.world_size_source = plan.nodes_source;
  join.hosts = plan.hosts;
  return check::WithAgreement(join, options);
}

absl::Duration WholeSecondsUntil(absl::Time deadline) {
  return absl::Ceil(Until(deadline), absl::Seconds(1));
}

// Whether the nodes of `client`'s job are past their check: they are joining, or running.
bool IsUnderWay(Client& client) {
  v1::StoreStatus status;
  if (!FromJson(client.StatusJson().value_or("{}"), status) || status.jobs().empty()) return false;
  const v1::JobStatus& job = status.jobs(0);
  return (job.has_attempt() && !job.attempt().has_ending()) || job.joining() > 0;
}

struct Preflight {
  check::Report report;
  int node = 0;
  bool alone = false;
};

// A node that comes after the others have had their check is checked alone.
absl::StatusOr<Preflight> RunPreflight(const launcher::Options& run, check::Options options,
                                       launcher::Venue& venue, const Patience& patience,
                                       bool& alone) {
  const launcher::Plan& plan = venue.plan();
  options.hosts_required = plan.hosts_from_user;
  options.single_node_job = plan.nodes_max == 1;
  JoinOptions join = RollCallOf(plan, options);
  join.timeout = WholeSecondsUntil(patience.deadline);
  if (alone || plan.nodes_max == 1) {
    join.world_size = 1;
    join.hosts.clear();
    options.hosts_required = false;
  } else {
    join.world_size_min = plan.nodes_min;
    join.world_size = std::min<int>(2 * plan.nodes_max, kWorldSizeMax);
    join.spares = *join.world_size - plan.nodes_max;
    join.last_call =
        std::min(run.last_call, plan.nodes_min < plan.nodes_max ? kElasticCall : kSpareCall);
  }
  const std::string job = alone ? absl::StrCat(plan.job, "/", RandomHex(8)) : plan.job;
  // A store that a node hosts makes no roster of nodes without a token, so this one hosts its own.
  launcher::Plan own_plan;
  own_plan.job = job;
  launcher::Venue own_venue(own_plan);
  launcher::Venue& place = alone && plan.embedded() ? own_venue : venue;
  MUSTER_ASSIGN_OR_RETURN(Client client, place.Connect(check::JobOfCheck(job), patience, ShowWait));
  ClientOptions looking = place.OptionsFor(client.address(), plan.job);
  looking.timeout = absl::Seconds(1);
  MUSTER_ASSIGN_OR_RETURN(Client onlooker, Client::Create(looking));

  std::atomic<bool> joining = join.world_size != 1;
  std::atomic<bool> late = false;
  const std::jthread lookout([&](const std::stop_token& over) {
    for (absl::Time next = Now(); !over.stop_requested(); absl::SleepFor(absl::Milliseconds(20))) {
      if (joining && Now() >= next) {
        late = IsUnderWay(onlooker) && joining;
        next = Now() + kLookInterval * std::max(plan.nodes_max / 8, 1);
      }
      if (late || patience.cancelled()) return client.Close();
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
  MUSTER_ASSIGN_OR_RETURN(check::Report report, check::RunCheck(client, job, join, options));
  return Preflight{std::move(report), me->node_rank, alone};
}

// The others need the store that this node hosts, though it is not among them.
void HostUntilDone(Server& server, const Patience& patience, absl::Duration timeout) {
  PrintInfo("this node stays out of the job, but goes on hosting its store");
  // Between attempts, and before the first, there are no members for a while.
  absl::Time deadline = Now() + timeout;
  absl::SleepFor(absl::Seconds(1));
  while (Now() < deadline && !patience.cancelled()) {
    if (server.CountMembers() > 0) deadline = Now() + absl::Seconds(5);
    absl::SleepFor(kLookInterval);
  }
}

}  // namespace

absl::StatusOr<check::Report> CheckNodes(launcher::Venue& venue, const check::Options& options,
                                         absl::Duration timeout) {
  const launcher::Plan& plan = venue.plan();
  const Patience patience = {Now() + timeout};
  JoinOptions join = RollCallOf(plan, options);
  join.best_effort = true;
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(Client client,
                            venue.Connect(check::JobOfCheck(plan.job), patience, ShowWait));
    join.timeout = std::min(WholeSecondsUntil(patience.deadline), timeout);
    // Nodes answer first and look at their GPUs afterwards, so that a stuck driver is not absence.
    const absl::Status joined = client.Join(join).status();
    if (joined.ok()) return check::RunCheck(client, plan.job, join, options);
    if (!launcher::StoreWentAway(joined) || patience.Exhausted()) return joined;
  }
}

absl::Status CheckBeforeRun(const launcher::Options& options, const check::Options& check_options,
                            launcher::Venue& venue, const Patience& patience) {
  bool alone = false;
  absl::StatusOr<Preflight> preflight =
      RunPreflight(options, check_options, venue, patience, alone);
  while (launcher::StoreWentAway(preflight.status()) && !patience.Exhausted()) {
    preflight = RunPreflight(options, check_options, venue, patience, alone);
  }
  MUSTER_RETURN_IF_ERROR(preflight.status());
  const check::Report& report = preflight->report;
  WriteAll(STDERR_FILENO, check::Render(report) + "\n");

  const auto usable = std::count_if(report.nodes().begin(), report.nodes().end(),
                                    [](const check::Node& node) { return node.usable(); });
  const int needed = preflight->alone ? 1 : venue.plan().nodes_min;
  if (usable < needed) {
    return Failure(absl::StrCat("the job was not started: it needs ",
                                Count(static_cast<uint64_t>(needed), "node"), ", and ", usable,
                                " passed the check"))
        .Hint("replace the bad nodes, add spares, or lower the minimum with --nnodes MIN:MAX");
  }
  if (report.nodes(preflight->node).usable()) return absl::OkStatus();
  if (venue.server() != nullptr) HostUntilDone(*venue.server(), patience, options.timeout);
  return Failure("this node did not pass the check, so the job goes on without it");
}

}  // namespace muster::cli
