#include "tests/check/simulator/simulated_cluster.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/rank_set.h"
#include "check/common/phase_names.h"
#include "check/common/probe_results.h"

namespace muster::check {
namespace {

constexpr uint32_t kGpus = 8;
constexpr int kCliqueNodes = 18;
constexpr int kFaultPeriod = 16;
// A node has a fault if its rank leaves this remainder.
enum FaultyRemainder {
  kFailsAlone = 3,
  kFailsInPairs = 5,
  kIsSlow = 7,
  kCannotDial = 9,
  kHasPortDown = 12
};

DeepResults RunDeepTest(const char* name) {
  DeepResults all;
  for (uint32_t gpu = 0; gpu < kGpus; ++gpu) {
    DeepResult& result = *all.add_results();
    result.mutable_probe()->set_name(name);
    result.mutable_probe()->set_result(Probe::PASSED);
    result.mutable_probe()->set_gpu(gpu);
    result.add_digests(1);
    result.set_speed(50);
  }
  return all;
}

}  // namespace

std::string SimulatedCluster::HostOf(int node) { return absl::StrFormat("gpu-%05d", node); }

Inventory SimulatedCluster::InventoryOf(int node) const {
  Inventory inventory;
  inventory.set_network(HostOf(node));
  inventory.add_listed_as(HostOf(node));
  Node& own = *inventory.mutable_node();
  own.set_host(HostOf(node));
  own.set_workers(kGpus);
  own.set_nccl_version("2.27.3");
  own.set_nccl_path("/opt/venv/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2");
  if (Has("cliques")) own.set_nvlink_clique(absl::StrCat("rack-", node / kCliqueNodes));
  Interface& interface = *own.add_interfaces();
  interface.set_name("eth0");
  interface.set_address(absl::StrCat("10.0.", node / 256, ".", node % 256));
  for (uint32_t index = 0; index < kGpus; ++index) {
    Gpu& gpu = *own.add_gpus();
    gpu.set_name("NVIDIA H100 80GB HBM3");
    gpu.set_uuid(absl::StrFormat("GPU-%08x-0000-0000-0000-%012x", node, index));
    gpu.set_bus_id(absl::StrCat("0000:1", index, ":00.0"));
    gpu.set_nvlinks(18);
    RdmaPort& port = *own.add_rdma_ports();
    port.set_name(absl::StrCat("mlx5_", index, ":1"));
    const bool is_down = index == 0 && Has("ports") && node % kFaultPeriod == kHasPortDown;
    port.set_state(is_down ? "DOWN" : "ACTIVE");
    port.set_rate(400);
    for (const char* name : {"ECC errors", "row remapping", "retired pages", "throttling",
                             "PCIe link", "InfoROM", "other processes", "free memory"}) {
      AddProbe(own, name, Probe::PASSED, "nothing is wrong").set_gpu(index);
    }
  }
  return inventory;
}

NodeResult SimulatedCluster::RunTest(int node, const TestPart& part) const {
  bool fails = Has("alone") && node % kFaultPeriod == kFailsAlone;
  bool is_slow = false;
  if (part.is_pair()) {
    const std::vector<int> pair = RankSet::Parse(part.nodes())->ToVector();
    for (const int each : pair) {
      fails = fails || (Has("pairs") && each % kFaultPeriod == kFailsInPairs);
      is_slow = is_slow || (Has("slow") && each % kFaultPeriod == kIsSlow);
    }
  }
  NodeResult result;
  for (uint32_t index = 0; index < kGpus; ++index) {
    WorkerProgress& worker = *result.add_workers();
    worker.set_rank(part.first_rank() + index);
    worker.set_current_phase(kAllReducePhase);
    if (fails) worker.mutable_failure()->set_message("unhandled system error");
    if (fails) continue;
    for (const char* name : {"meet", "exchange ids", "init", kAllReducePhase}) {
      Phase& phase = *worker.add_phases();
      phase.set_name(name);
      phase.set_bytes(512 << 20);
      phase.set_seconds(is_slow ? 0.1 : 0.01);
      phase.set_algbw(is_slow ? 5 : 50);
      phase.set_busbw(phase.algbw());
      phase.set_runs(20);
    }
  }
  return result;
}

Response SimulatedCluster::Respond(int node, const Instruction& instruction) const {
  Response response;
  if (instruction.has_identify()) {
    response.mutable_inventory()->mutable_node()->set_host(HostOf(node));
  } else if (instruction.has_take_inventory()) {
    *response.mutable_inventory() = InventoryOf(node);
  } else if (instruction.has_load_gpus() || instruction.has_test_copies()) {
    *response.mutable_deep() = RunDeepTest(instruction.has_load_gpus() ? "arithmetic" : "copies");
  } else if (instruction.has_test()) {
    *response.mutable_test() = RunTest(node, instruction.test());
  } else if (const auto next = static_cast<uint32_t>(node + 1);
             Has("links") && node % kFaultPeriod == kCannotDial &&
             instruction.dial().targets().contains(next)) {
    DialFailures::Failure& failure = *response.mutable_dials()->add_failures();
    failure.set_node(next);
    failure.mutable_problem()->set_message(HostOf(node) + " cannot reach " + HostOf(node + 1));
  }
  return response;
}

}  // namespace muster::check
