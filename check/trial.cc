#include "check/trial.h"

#include "absl/strings/str_cat.h"
#include "base/token_file.h"

namespace muster::check {
namespace {

EnvironmentChanges WorkerEnvironment(const Options& options, const Trial& trial, uint32_t rank) {
  EnvironmentChanges changes;
  // On two nodes NCCL would pick a tree, whose bus bandwidth overstates the network. A tuner plugin
  // has nothing left to choose then, and some refuse to start.
  if (IsPairRound(trial.kind))
    changes = {{"NCCL_ALGO", "Ring"}, {"NCCL_TUNER_PLUGIN", std::nullopt}};
  changes[kTokenVariable] = trial.token;
  if (options.share_gpus) {
    changes.insert({{"NCCL_HOSTID", absl::StrCat("muster-rank-", rank)},
                    {"NCCL_NET", "Socket"},
                    {"NCCL_P2P_DISABLE", "1"},
                    {"NCCL_SHM_DISABLE", "1"}});
    if (trial.nodes.size() == 1) changes["NCCL_SOCKET_IFNAME"] = "lo";
  }
  return changes;
}

}  // namespace

std::vector<Assignment> Assign(const Options& options, const Report& report, const Trial& trial,
                               int me) {
  const bool nccl = report.backend() == "nccl";
  const Node& node = report.nodes(me);
  Task common;
  for (const int each : trial.nodes) {
    if (each == me) common.set_rank(common.world_size());
    common.set_world_size(common.world_size() + report.nodes(each).workers());
  }
  common.set_store(trial.store);
  common.set_job(trial.job);
  common.set_nccl_path(node.nccl_path());
  common.set_address(node.interfaces(0).address());
  common.set_bytes(options.BytesOn(nccl));
  common.set_iterations(static_cast<uint32_t>(options.IterationsOn(nccl)));
  common.set_bytes_chosen(options.bytes.has_value());
  common.set_iterations_chosen(options.iterations.has_value());
  common.set_timeout_seconds(absl::ToDoubleSeconds(options.TimeoutOn(nccl)));
  common.set_all_reduce_only(IsPairRound(trial.kind));
  common.set_thorough(trial.thorough);
  if (trial.kind == Round::Kind::kWhole || report.nodes_size() == 1) {
    common.mutable_sweep()->Assign(options.sweep.begin(), options.sweep.end());
  }

  std::vector<Assignment> assignments;
  for (uint32_t local_rank = 0; local_rank < node.workers(); ++local_rank) {
    Task task = common;
    task.set_rank(common.rank() + local_rank);
    if (nccl) task.set_device(local_rank % static_cast<uint32_t>(node.gpus_size()));
    assignments.push_back({task, WorkerEnvironment(options, trial, task.rank())});
  }
  return assignments;
}

}  // namespace muster::check
