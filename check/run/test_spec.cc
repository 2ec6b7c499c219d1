#include "check/run/test_spec.h"

#include "absl/strings/str_cat.h"
#include "base/rank_set.h"
#include "base/token_file.h"

namespace muster::check {
namespace {

EnvironmentChanges WorkerEnvironment(const Options& options, const TestSpec& test, uint32_t rank) {
  EnvironmentChanges changes;
  // On two nodes NCCL would pick its tree algorithm, whose bus bandwidth overstates the network's.
  // With the ring forced, a tuner plugin has nothing to choose, and some then refuse to start.
  if (test.part.is_pair()) changes = {{"NCCL_ALGO", "Ring"}, {"NCCL_TUNER_PLUGIN", std::nullopt}};
  changes.merge(options.credentials.ToVariables());
  changes[kTokenVariable] = test.token;
  if (options.share_gpus) {
    changes.insert({{"NCCL_HOSTID", absl::StrCat("muster-rank-", rank)},
                    {"NCCL_NET", "Socket"},
                    {"NCCL_P2P_DISABLE", "1"},
                    {"NCCL_SHM_DISABLE", "1"}});
    if (RankSet::Parse(test.part.nodes()).value_or(RankSet()).size() == 1)
      changes["NCCL_SOCKET_IFNAME"] = "lo";
  }
  return changes;
}

}  // namespace

std::vector<WorkerSpec> MakeWorkerSpecs(const Options& options, const Node& node,
                                        const TestSpec& test) {
  const bool nccl = test.on_nccl;
  WorkerTask common;
  common.set_rank(test.part.first_rank());
  common.set_world_size(test.part.world_size());
  common.set_store(test.store);
  common.set_job(test.job);
  common.set_nccl_path(node.nccl_path());
  common.set_address(node.interfaces(0).address());
  common.set_bytes(options.BytesOn(nccl));
  common.set_iterations(static_cast<uint32_t>(options.IterationsOn(nccl)));
  common.set_bytes_chosen(options.bytes.has_value());
  common.set_iterations_chosen(options.iterations.has_value());
  common.set_timeout_seconds(absl::ToDoubleSeconds(options.TimeoutOn(nccl)));
  common.set_all_reduce_only(test.part.is_pair());
  common.set_thorough(test.part.thorough());
  if (test.part.sweep()) {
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
