#include "discovery/scheduler_allocation.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/parse_integer.h"

namespace muster::discovery {
namespace {

// Returns the number in `variable`, or zero if the variable is unset.
absl::StatusOr<int> ReadNumber(const Variables& variables, const char* variable,
                               int64_t max = kWorldSizeMax) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t number,
                          ParseInteger(variables.Get(variable).value_or("0"), variable, 0, max));
  return static_cast<int>(number);
}

absl::StatusOr<Allocation> FromSlurm(const Variables& variables, const std::string& node_list) {
  const absl::StatusOr<std::vector<std::string>> hosts = ExpandHosts(node_list);
  if (!hosts.ok()) return Error(hosts.status()).During("SLURM_STEP_NODELIST");
  if (hosts->empty()) return UsageError("SLURM_STEP_NODELIST names no host");
  Allocation allocation;
  allocation.hosts = *hosts;
  allocation.head = hosts->front();
  allocation.job = absl::StrCat("slurm-", variables.Get("SLURM_JOB_ID").value_or(""), ".",
                                variables.Get("SLURM_STEP_ID").value_or("0"));
  allocation.nodes = static_cast<int>(hosts->size());
  allocation.nodes_source = "SLURM_STEP_NODELIST";
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, ReadNumber(variables, "SLURM_NODEID"));

  const char* tasks_source =
      variables.Get("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
  MUSTER_ASSIGN_OR_RETURN(const int tasks, ReadNumber(variables, tasks_source));
  if (tasks != 0 && tasks != allocation.nodes) {
    allocation.nodes_error =
        UsageError("muster needs one Slurm task on each node, and starts the workers itself")
            .Note(absl::StrCat(Count(static_cast<uint64_t>(tasks), "task"), " (from ", tasks_source,
                               "), but ", Count(hosts->size(), "node"),
                               " (from SLURM_STEP_NODELIST)"))
            .Hint("use `srun --ntasks-per-node=1`");
  } else if (const int each = ReadNumber(variables, "SLURM_NTASKS_PER_NODE").value_or(1);
             tasks != 0 && each > 1) {
    allocation.warning =
        absl::StrCat("Slurm started ", Count(static_cast<uint64_t>(tasks), "task"), " (from ",
                     tasks_source, "), though ", each,
                     " a node were asked for (from SLURM_NTASKS_PER_NODE); muster needs "
                     "only one a node, and --nproc-per-node sets the workers");
  }
  return allocation;
}

absl::StatusOr<Allocation> FromSkyPilot(const Variables& variables, const std::string& ips) {
  Allocation allocation;
  allocation.hosts = absl::StrSplit(ips, absl::ByAnyChar("\n "), absl::SkipEmpty());
  if (allocation.hosts.empty()) return UsageError("SKYPILOT_NODE_IPS names no host");
  allocation.head = allocation.hosts.front();
  allocation.job = variables.Get("SKYPILOT_TASK_ID").value_or("default");
  allocation.nodes = static_cast<int>(allocation.hosts.size());
  allocation.nodes_source = "SKYPILOT_NODE_IPS";
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, ReadNumber(variables, "SKYPILOT_NODE_RANK"));
  return allocation;
}

// Reads the variables of a Kubeflow PyTorchJob, whose RANK and WORLD_SIZE count pods and not
// workers.
absl::StatusOr<Allocation> FromKubeflow(const Variables& variables, const std::string& master) {
  Allocation allocation;
  allocation.head = master;
  allocation.job = "default";
  allocation.nodes_source = "WORLD_SIZE";
  MUSTER_ASSIGN_OR_RETURN(allocation.port, ReadNumber(variables, "MASTER_PORT", UINT16_MAX));
  MUSTER_ASSIGN_OR_RETURN(allocation.nodes, ReadNumber(variables, "WORLD_SIZE"));
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, ReadNumber(variables, "RANK"));
  return allocation;
}

// The pods of an Indexed Job are named JOB-INDEX, and reach each other under their subdomain.
// Returns nullopt if this host's name does not have that form.
absl::StatusOr<std::optional<Allocation>> FromIndexedJob(const NodeEnvironment& environment,
                                                         const std::string& index, int nodes) {
  const std::string name(ShortHostName(environment.host_name));
  absl::string_view job = name;
  if (!absl::ConsumeSuffix(&job, "-" + index)) return std::nullopt;
  // The subdomain comes from the pod's full name, which the kubelet writes to /etc/hosts.
  std::string domain = absl::StrCat(".", job);
  for (const absl::string_view word :
       absl::StrSplit(environment.hosts_file, absl::ByAnyChar(" \t\n"))) {
    if (absl::StartsWith(word, name + ".")) domain = std::string(word.substr(name.size()));
  }
  Allocation allocation;
  allocation.head = absl::StrCat(job, "-0", domain);
  allocation.port = kDefaultPort;
  allocation.job = std::string(job);
  for (int i = 0; i < nodes; ++i) allocation.hosts.push_back(absl::StrCat(job, "-", i, domain));
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank,
                          ReadNumber(environment.variables, "JOB_COMPLETION_INDEX"));
  return allocation;
}

}  // namespace

std::optional<std::string> SchedulersJobName(const Allocation& allocation) {
  if (allocation.job != kDefaultJob) return allocation.job;
  // A PyTorchJob's master pod is named after the job.
  absl::string_view name = allocation.head;
  name = name.substr(0, name.find('.'));
  if (!absl::ConsumeSuffix(&name, "-master-0")) return std::nullopt;
  return std::string(name);
}

absl::StatusOr<std::optional<Allocation>> ReadAllocation(const NodeEnvironment& environment,
                                                         int nodes) {
  const Variables& variables = environment.variables;
  // Inside a worker of torchrun or `muster run`, the scheduler's variables describe the outer job.
  if (variables.Get("TORCHELASTIC_RUN_ID")) return std::nullopt;
  if (const auto list = variables.Get("SLURM_STEP_NODELIST")) return FromSlurm(variables, *list);
  if (const auto ips = variables.Get("SKYPILOT_NODE_IPS")) return FromSkyPilot(variables, *ips);
  if (const auto master = variables.Get("MASTER_ADDR");
      master && variables.Get("KUBERNETES_SERVICE_HOST") && variables.Get("MASTER_PORT") &&
      variables.Get("RANK") && variables.Get("WORLD_SIZE")) {
    return FromKubeflow(variables, *master);
  }
  if (const auto index = variables.Get("JOB_COMPLETION_INDEX"))
    return FromIndexedJob(environment, *index, nodes);
  return std::nullopt;
}

}  // namespace muster::discovery
