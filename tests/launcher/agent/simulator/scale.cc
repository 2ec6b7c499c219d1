#include "tests/launcher/agent/simulator/scale.h"

#include <ctime>

#include "absl/strings/str_cat.h"
#include "tests/launcher/agent/simulator/cluster.h"

namespace muster::sim {
namespace {

constexpr absl::Duration kStepTime = absl::Seconds(10);

class MeasuredCluster {
 public:
  Cluster& cluster() { return cluster_; }

  void StartNodes(uint32_t first, uint32_t count, const NodeOptions& options) {
    for (uint32_t i = first; i < first + count; ++i)
      cluster_.StartNode(cluster_.HostNamed(absl::StrCat("n", i)), options);
  }

  // Calls `begin`, and runs until the workers of one more attempt have started.
  void AwaitAttempt(const Task& begin) {
    const size_t attempts = cluster_.rules().whole_attempts();
    begin();
    Require(
        cluster_.RunUntil([&] { return cluster_.rules().whole_attempts() > attempts; }, kStepTime),
        "the workers did not start in time");
  }

  // Returns what `work` costs, as one entry of a JSON object.
  std::string Measure(const std::string& name, const Task& work) {
    const World& world = cluster_.world();
    const std::clock_t cpu = std::clock();
    const auto [time, messages, bytes] = std::tuple(world.now(), world.messages(), world.bytes());
    work();
    return absl::StrCat("\"", name, "\": {\"cpu_seconds\": ",
                        static_cast<double>(std::clock() - cpu) / CLOCKS_PER_SEC,
                        ", \"simulated_seconds\": ", absl::ToDoubleSeconds(world.now() - time),
                        ", \"messages\": ", world.messages() - messages,
                        ", \"bytes\": ", world.bytes() - bytes, "}");
  }

  std::string MeasureAttempt(const std::string& name, const Task& begin) {
    std::string entry = Measure(name, [&] { AwaitAttempt(begin); });
    cluster_.Run(absl::Seconds(1));
    return entry;
  }

 private:
  Counts counts_;
  Cluster cluster_{{.is_random = true, .checks_store_invariants = false}, counts_};
};

std::string MeasureWaiting(uint32_t nodes) {
  MeasuredCluster job;
  return job.Measure("waiting", [&] {
    for (uint32_t i = 0; i < nodes; i += 2)
      job.StartNodes(i, 1, {.nodes_min = nodes, .nodes_max = nodes, .node_rank = i});
    job.cluster().Run(kStepTime);
  });
}

std::string MeasureSparesAndExclusion(uint32_t nodes) {
  constexpr uint32_t kNodesPerSpare = 13;
  const uint32_t spares = nodes / kNodesPerSpare + 1;
  const NodeOptions options = {.nodes_min = nodes, .nodes_max = nodes};
  MeasuredCluster job;
  job.AwaitAttempt([&] { job.StartNodes(0, nodes, options); });
  const std::string json = job.Measure("spares", [&] {
    job.StartNodes(nodes, spares, options);
    job.cluster().Run(absl::Seconds(4));
  });
  v1::Request request;
  for (uint32_t i = 0; i < spares; ++i)
    request.mutable_exclude()->add_hosts(absl::StrCat("n", i * kNodesPerSpare % nodes));
  return json + ", " + job.MeasureAttempt("exclude", [&] {
    job.cluster().Call(job.cluster().nodes().front().job(), request, [](const v1::Reply& reply) {
      Require(!reply.has_error(), reply.error().message());
    });
  });
}

std::string MeasureManyRestarts(uint32_t restarts) {
  constexpr uint32_t kNodes = 8;
  MeasuredCluster job;
  job.AwaitAttempt([&] {
    job.StartNodes(0, kNodes,
                   {.nodes_min = kNodes,
                    .nodes_max = kNodes,
                    .max_restarts = restarts,
                    .restarts = {.delay_cap = absl::ZeroDuration()}});
  });
  return job.Measure("restarts", [&] {
    for (uint32_t i = 0; i < restarts; ++i) {
      job.cluster().Run(absl::Seconds(1));
      job.AwaitAttempt([&] { job.cluster().nodes()[i % kNodes].keeper()->ExitWorker(7); });
    }
  });
}

}  // namespace

std::string MeasureScale(uint32_t nodes) {
  MeasuredCluster job;
  Cluster& cluster = job.cluster();
  const NodeOptions options = {
      .nodes_min = nodes - 1, .nodes_max = nodes, .workers = 8, .max_restarts = 1};
  const std::string start = job.MeasureAttempt("start", [&] { job.StartNodes(0, nodes, options); });
  const std::string restart =
      job.MeasureAttempt("restart", [&] { cluster.nodes().back().keeper()->ExitWorker(7); });
  const std::string killed = job.MeasureAttempt(
      "node_0_killed", [&] { cluster.nodes().front().Kill(/*with_keeper=*/true); });
  return absl::StrCat("{", start, ", ", restart, ", ", killed,
                      ", \"most_calls_by_one_node\": ", cluster.dials_max(), "}");
}

std::string MeasureGrowth(uint32_t nodes) {
  constexpr uint32_t kNodesPerRestart = 25;
  return absl::StrCat("{", MeasureWaiting(nodes), ", ", MeasureSparesAndExclusion(nodes), ", ",
                      MeasureManyRestarts(nodes / kNodesPerRestart + 1), "}");
}

}  // namespace muster::sim
