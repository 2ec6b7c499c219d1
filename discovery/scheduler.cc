#include "discovery/scheduler.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/console.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/this_host.h"

namespace muster::discovery {
namespace {

// Zero if it is unset.
absl::StatusOr<int> NumberIn(const char* variable, int64_t max = kWorldSizeMax) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t number,
                          ParseInteger(Env(variable).value_or("0"), variable, 0, max));
  return static_cast<int>(number);
}

absl::StatusOr<Allocation> FromSlurm(const std::string& node_list) {
  const absl::StatusOr<std::vector<std::string>> hosts = ExpandHosts(node_list);
  if (!hosts.ok()) return Error(hosts.status()).During("SLURM_STEP_NODELIST");
  if (hosts->empty()) return UsageError("SLURM_STEP_NODELIST names no host");
  Allocation allocation;
  allocation.hosts = *hosts;
  allocation.head = hosts->front();
  allocation.job = absl::StrCat("slurm-", Env("SLURM_JOB_ID").value_or(""), ".",
                                Env("SLURM_STEP_ID").value_or("0"));
  allocation.nodes = static_cast<int>(hosts->size());
  allocation.nodes_source = "SLURM_STEP_NODELIST";
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, NumberIn("SLURM_NODEID"));

  const char* tasks_source = Env("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
  MUSTER_ASSIGN_OR_RETURN(const int tasks, NumberIn(tasks_source));
  if (tasks != 0 && tasks != allocation.nodes) {
    allocation.objection =
        UsageError("muster needs one Slurm task on each node, and starts the workers itself")
            .Note(absl::StrCat(Count(static_cast<uint64_t>(tasks), "task"), " (from ", tasks_source,
                               "), but ", Count(hosts->size(), "node"),
                               " (from SLURM_STEP_NODELIST)"))
            .Hint("use `srun --ntasks-per-node=1`");
  } else if (const int each = NumberIn("SLURM_NTASKS_PER_NODE").value_or(1);
             tasks != 0 && each > 1) {
    PrintWarning(absl::StrCat("Slurm started ", Count(static_cast<uint64_t>(tasks), "task"),
                              " (from ", tasks_source, "), though ", each,
                              " a node were asked for (from SLURM_NTASKS_PER_NODE); muster needs "
                              "only one a node, and --nproc-per-node sets the workers"));
  }
  return allocation;
}

absl::StatusOr<Allocation> FromSkyPilot(const std::string& ips) {
  Allocation allocation;
  allocation.hosts = absl::StrSplit(ips, absl::ByAnyChar("\n "), absl::SkipEmpty());
  if (allocation.hosts.empty()) return UsageError("SKYPILOT_NODE_IPS names no host");
  allocation.head = allocation.hosts.front();
  allocation.job = Env("SKYPILOT_TASK_ID").value_or("default");
  allocation.nodes = static_cast<int>(allocation.hosts.size());
  allocation.nodes_source = "SKYPILOT_NODE_IPS";
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, NumberIn("SKYPILOT_NODE_RANK"));
  return allocation;
}

// A PyTorchJob, whose RANK and WORLD_SIZE count pods.
absl::StatusOr<Allocation> FromKubeflow(const std::string& master) {
  Allocation allocation;
  allocation.head = master;
  allocation.job = "default";
  allocation.nodes_source = "WORLD_SIZE";
  MUSTER_ASSIGN_OR_RETURN(allocation.port, NumberIn("MASTER_PORT", UINT16_MAX));
  MUSTER_ASSIGN_OR_RETURN(allocation.nodes, NumberIn("WORLD_SIZE"));
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, NumberIn("RANK"));
  return allocation;
}

// Pods are called JOB-INDEX, and reach each other under their subdomain.
absl::StatusOr<std::optional<Allocation>> FromIndexedJob(const std::string& index, int nodes) {
  const std::string name(ShortHostName(HostName()));
  absl::string_view job = name;
  if (!absl::ConsumeSuffix(&job, "-" + index)) return std::nullopt;
  // The kubelet writes the pod's full name here.
  std::string domain = absl::StrCat(".", job);
  const std::string hosts_file = ReadFile("/etc/hosts").value_or("");
  for (const absl::string_view word : absl::StrSplit(hosts_file, absl::ByAnyChar(" \t\n"))) {
    if (absl::StartsWith(word, name + ".")) domain = std::string(word.substr(name.size()));
  }
  Allocation allocation;
  allocation.head = absl::StrCat(job, "-0", domain);
  allocation.port = kDefaultPort;
  allocation.job = std::string(job);
  for (int i = 0; i < nodes; ++i) allocation.hosts.push_back(absl::StrCat(job, "-", i, domain));
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, NumberIn("JOB_COMPLETION_INDEX"));
  return allocation;
}

}  // namespace

std::optional<std::string> SchedulersJobName() {
  const std::optional<Allocation> allocation = ReadAllocation(0).value_or(std::nullopt);
  if (!allocation) return std::nullopt;
  if (allocation->job != kDefaultJob) return allocation->job;
  // A PyTorchJob's master pod is named after the job.
  absl::string_view name = allocation->head;
  name = name.substr(0, name.find('.'));
  if (!absl::ConsumeSuffix(&name, "-master-0")) return std::nullopt;
  return std::string(name);
}

absl::StatusOr<std::optional<Allocation>> ReadAllocation(int nodes) {
  // Under a launcher these describe that launcher's job.
  if (Env("TORCHELASTIC_RUN_ID")) return std::nullopt;
  if (const auto list = Env("SLURM_STEP_NODELIST")) return FromSlurm(*list);
  if (const auto ips = Env("SKYPILOT_NODE_IPS")) return FromSkyPilot(*ips);
  if (const auto master = Env("MASTER_ADDR"); master && Env("KUBERNETES_SERVICE_HOST") &&
                                              Env("MASTER_PORT") && Env("RANK") &&
                                              Env("WORLD_SIZE")) {
    return FromKubeflow(*master);
  }
  if (const auto index = Env("JOB_COMPLETION_INDEX")) return FromIndexedJob(*index, nodes);
  return std::nullopt;
}

}  // namespace muster::discovery
