#include "discovery/size_warnings.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/host_list.h"
#include "discovery/slurm_job.h"

namespace muster::discovery {

void WarnOfUnusedNodes(const RendezvousFlags& flags, const NodeEnvironment& environment,
                       const std::optional<Allocation>& allocation, const RendezvousConfig& config,
                       std::vector<std::string>& warnings) {
  // Inside a worker, the scheduler's variables describe the outer job.
  if (flags.nodes_max == 1 || environment.variables.Get("TORCHELASTIC_RUN_ID")) return;
  const auto warn = [&warnings](const std::string& headline, const std::string& hint) {
    warnings.push_back(Failure(headline).Hint(hint).Text());
  };
  constexpr const char* kIfMeant = "; if one node is what you want, pass --nnodes 1";
  if (allocation && allocation->nodes > 1) {
    if (config.nodes_max > 1) return;
    return warn(
        absl::StrCat("muster was started on ", allocation->nodes, " nodes (from ",
                     allocation->nodes_source,
                     "), but with torchrun's flags and no --nnodes each runs a job of its own"),
        absl::StrCat("for one job, pass --nnodes ", allocation->nodes, kIfMeant));
  }
  const std::vector<std::string> hosts = SlurmJobHosts(environment.variables);
  if (hosts.size() < 2) return;
  const std::string given =
      absl::StrCat("Slurm gave this job ", hosts.size(), " nodes (", FoldHosts(hosts), "), but ");
  if (config.nodes_max == 1) {
    warn(given + (allocation ? "this launch has one, so it runs as a job of its own"
                             : "this command runs on this host alone, and leaves the others idle"),
         absl::StrCat(kSrunHint, kIfMeant));
  } else if (!allocation && flags.node_rank.value_or(0) == 0) {
    warn(given + "srun did not start this command, so it waits for others that you must start",
         kSrunHint);
  }
}

}  // namespace muster::discovery
