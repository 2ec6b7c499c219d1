#include "tests/launcher/agent/simulator/healing_runs.h"

#include "absl/strings/str_cat.h"

namespace muster::sim {
namespace {

using absl::Milliseconds;
using absl::Seconds;

Host& NthHost(Cluster& cluster, uint64_t number) {
  return cluster.HostNamed(absl::StrCat("n", number));
}

// Starts the nodes, with spares if the job could not otherwise do without one.
void StartNodes(Cluster& cluster, NodeOptions command,
                const std::function<void(uint32_t number, NodeOptions&)>& adjust) {
  World& world = cluster.world();
  const bool is_fixed = command.nodes_min == command.nodes_max;
  const bool has_ranks = is_fixed && world.OneIn(3);
  command.timeout = Seconds(60);
  command.workers = static_cast<uint32_t>(1 + world.Random(2));
  command.habits.stop_time = world.Between({}, Seconds(1));
  if (world.OneIn(3)) command.check_interval = Seconds(2 + world.Random(20));
  const uint64_t count = command.nodes_max + world.Random(2) + (is_fixed ? 1 : 0);
  for (uint32_t i = 0; i < count; ++i) {
    NodeOptions options = command;
    if (has_ranks && i < command.nodes_max) options.node_rank = i;
    // A spare that came first would take the place of a node with a node rank.
    if (has_ranks && i == command.nodes_max) cluster.Run(Milliseconds(200));
    adjust(i, options);
    cluster.StartNode(NthHost(cluster, i), options);
  }
}

// Runs until every launcher has exited, and returns the job's history.
v1::JobHistory RunToTheEnd(Cluster& cluster) {
  const auto all_have_exited = [&cluster] {
    return std::ranges::all_of(
        cluster.nodes(), [](const SimulatedNode& node) { return node.exit_status().has_value(); });
  };
  Require(cluster.RunUntil(all_have_exited, absl::Minutes(10)),
          "rule 8: a launcher neither trained nor ended");
  v1::Request request;
  request.mutable_history();
  std::optional<v1::JobHistory> history;
  cluster.Call(cluster.nodes().front().job(), request,
               [&history](const v1::Reply& reply) { history = reply.history(); });
  Require(cluster.RunUntil([&history] { return history.has_value(); }, Seconds(1)),
          "the store did not send the history");
  return *history;
}

}  // namespace

void RunWithBadHost(Cluster& cluster, NodeOptions command) {
  World& world = cluster.world();
  // A store that has only just restarted may not know of the spare yet.
  const uint32_t restarts_max = cluster.options().is_durable ? 3 : 2;
  command.max_restarts = static_cast<uint32_t>(restarts_max + world.Random(3));
  command.habits.run_time = [] { return Seconds(8); };
  command.habits.time_to_fail = [&world] { return world.Between(Milliseconds(300), Seconds(4)); };
  Host& bad = NthHost(cluster, world.Random(command.nodes_max));
  bad.failure_code = 7;
  bad.fails_checks = world.OneIn(2);
  StartNodes(cluster, command, [](uint32_t, NodeOptions&) {});
  if (cluster.options().is_durable) {
    world.After(world.Between(Seconds(1), Seconds(12)), [&cluster] {
      cluster.Log("fault", "the store restarts");
      cluster.KillStore();
      cluster.StartStore();
    });
  }
  const v1::JobHistory history = RunToTheEnd(cluster);
  for (const SimulatedNode& node : cluster.nodes())
    Require(node.exit_status()->ok(), "a job with one bad host, which it could spare, failed");
  Require(history.restart_count() <= restarts_max, "a bad host cost more than two restarts");
  for (const v1::Exclusion& exclusion : history.exclusions())
    Require(exclusion.host() == bad.name, "a good host was excluded");
}

void RunWithFailingScript(Cluster& cluster, NodeOptions command) {
  enum Bug { kAllRanks, kAllRanksSlowly, kOneRank, kLastRank, kAnyRank, kBugs };
  World& world = cluster.world();
  const uint64_t bug = world.Random(kBugs);
  const uint64_t one_rank = world.Random(command.nodes_min);
  command.max_restarts = static_cast<uint32_t>(2 + world.Random(12));
  command.habits.failure = [bug, one_rank](const v1::AttemptInfo& attempt, uint32_t rank) {
    const uint64_t failing = bug == kOneRank    ? one_rank
                             : bug == kLastRank ? attempt.world_size() - 1
                             : bug == kAnyRank  ? attempt.id() % attempt.world_size()
                                                : rank;
    return rank == failing ? 1 : 0;
  };
  // Each host keeps its own speed, so that the same one is always the first to fail.
  StartNodes(cluster, command, [&](uint32_t /*number*/, NodeOptions& options) {
    const absl::Duration time = Seconds(1) + world.Between({}, Seconds(bug == kAllRanks ? 1 : 8));
    options.habits.time_to_fail = [time] { return time; };
  });
  const v1::JobHistory history = RunToTheEnd(cluster);
  Require(history.result() == v1::AttemptRecord::FAILED &&
              history.restart_count() == command.max_restarts,
          "a script that always fails did not get exactly its restarts");
  Require(history.exclusions().empty(), "a script that always fails excluded a host for good");
  Require(bug != kAllRanks || cluster.exclusions() == 0,
          "a failure that hit all nodes alike excluded a host");
  Require((bug != kOneRank && bug != kLastRank) ||
              cluster.exclusions() <= (command.nodes_min == command.nodes_max ? 1 : 2),
          "a host was excluded for a failure that had followed its rank");
}

}  // namespace muster::sim
