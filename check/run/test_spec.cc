#include "check/run/test_spec.h"

#include "absl/strings/str_cat.h"
#include "base/token_file.h"

namespace muster::check {
namespace {

EnvironmentChanges WorkerEnvironment(const Options& options, const TestSpec& test, uint32_t rank) {
  EnvironmentChanges changes;
  // On two nodes NCCL would pick its tree algorithm, whose bus bandwidth overstates the network's.
  // With the ring forced, a tuner plugin has nothing to choose, and some then refuse to start.
  if (IsPairRound(test.kind))
    changes = {{"NCCL_ALGO", "Ring"}, {"NCCL_TUNER_PLUGIN", std::nullopt}};
  changes.merge(options.credentials.ToVariables());
  changes[kTokenVariable] = test.token;
  if (options.share_gpus) {
    changes.insert({{"NCCL_HOSTID", absl::StrCat("muster-rank-", rank)},
                    {"NCCL_NET", "Socket"},
                    {"NCCL_P2P_DISABLE", "1"},
                    {"NCCL_SHM_DISABLE", "1"}});
    if (test.nodes.size() == 1) changes["NCCL_SOCKET_IFNAME"] = "lo";
  }
  return changes;
}

}  // namespace

std::vector<WorkerSpec> MakeWorkerSpecs(const Options& options, const Report& report,
                                        const TestSpec& test, int me) {
  const bool nccl = report.backend() == "nccl";
  const Node& node = report.nodes(me);
  WorkerTask common;
  for (const int each : test.nodes) {
    if (each == me) common.set_rank(common.world_size());
    common.set_world_size(common.world_size() + report.nodes(each).workers());
  }
  common.set_store(test.store);
  common.set_job(test.job);
  common.set_nccl_path(node.nccl_path());
  common.set_address(node.interfaces(0).address());
  common.set_bytes(options.BytesOn(nccl));
  common.set_iterations(static_cast<uint32_t>(options.IterationsOn(nccl)));
  common.set_bytes_chosen(options.bytes.has_value());
  common.set_iterations_chosen(options.iterations.has_value());
  common.set_timeout_seconds(absl::ToDoubleSeconds(options.TimeoutOn(nccl)));
  common.set_all_reduce_only(IsPairRound(test.kind));
  common.set_thorough(test.thorough);
  if (test.kind == Round::Kind::kWholeGroup || report.nodes_size() == 1) {
    common.mutable_sweep()->Assign(options.sweep.begin(), options.sweep.end());
  }

  std::vector<WorkerSpec> specs;
  for (uint32_t local_rank = 0; local_rank < node.workers(); ++local_rank) {
    WorkerTask task = common;
    task.set_rank(common.rank() + local_rank);
    if (nccl) task.set_device(local_rank % static_cast<uint32_t>(node.gpus_size()));
    specs.push_back({task, WorkerEnvironment(options, test, task.rank())});
  }
  return specs;
}

}  // namespace muster::check
