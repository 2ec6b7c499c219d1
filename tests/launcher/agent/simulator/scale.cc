#include "tests/launcher/agent/simulator/scale.h"

#include <ctime>

#include "absl/strings/str_cat.h"
#include "tests/launcher/agent/simulator/cluster.h"

namespace muster::sim {

std::string MeasureScale(uint32_t nodes) {
  Counts counts;
  Cluster cluster({.is_random = true, .checks_store_invariants = false}, counts);
  World& world = cluster.world();
  const auto measure = [&](const std::string& name, const Task& begin, absl::Duration limit) {
    const std::clock_t cpu = std::clock();
    const auto [time, messages, bytes] = std::tuple(world.now(), world.messages(), world.bytes());
    const size_t attempts = cluster.rules().whole_attempts();
    begin();
    Require(cluster.RunUntil([&] { return cluster.rules().whole_attempts() > attempts; }, limit),
            "the workers did not start in time after: " + name);
    return absl::StrCat("\"", name, "\": {\"cpu_seconds\": ",
                        static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC,
                        ", \"simulated_seconds\": ", absl::ToDoubleSeconds(world.now() - time),
                        ", \"messages\": ", world.messages() - messages,
                        ", \"bytes\": ", world.bytes() - bytes, "}, ");
  };
  const NodeOptions options = {
      .nodes_min = nodes - 1, .nodes_max = nodes, .workers = 8, .max_restarts = 1};
  std::string json =
      "{" + measure(
                "start",
                [&] {
                  for (uint32_t i = 0; i < nodes; ++i)
                    cluster.StartNode(cluster.HostNamed(absl::StrCat("n", i)), options);
                },
                absl::Seconds(10));
  cluster.Run(absl::Seconds(1));
  json += measure(
      "restart", [&] { cluster.nodes().back().keeper()->ExitWorker(7); }, absl::Seconds(10));
  cluster.Run(absl::Seconds(1));
  json += measure(
      "node_0_killed", [&] { cluster.nodes().front().Kill(/*with_keeper=*/true); },
      absl::Seconds(10));
  return absl::StrCat(json, "\"most_calls_by_one_node\": ", cluster.dials_max(), "}");
}

}  // namespace muster::sim
