#include "discovery/scheduler_allocation.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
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
#include "base/scheduler_job.h"
#include "discovery/slurm_job.h"

namespace muster::discovery {
namespace {

// Returns the number in `variable`, or zero if the variable is unset.
absl::StatusOr<int> ReadNumber(const Variables& variables, const char* variable,
                               int64_t max = kWorldSizeMax) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t number,
                          ParseInteger(variables.Get(variable).value_or("0"), variable, 0, max));
  return static_cast<int>(number);
}

// Reads this node's rank from `variable`. The node of rank 0 is the head.
absl::Status ReadNodeRank(const Variables& variables, const char* variable,
                          Allocation& allocation) {
  if (allocation.nodes > 1 && !variables.Get(variable)) {
    allocation.nodes_error = UsageError(
        absl::StrCat(variable, " is empty or unset, so it is not known which of the ",
                     allocation.nodes, " nodes in ", allocation.nodes_source, " this is"));
    return absl::OkStatus();
  }
  MUSTER_ASSIGN_OR_RETURN(allocation.node_rank, ReadNumber(variables, variable));
  allocation.is_head = allocation.node_rank == 0;
  return absl::OkStatus();
}

absl::StatusOr<Allocation> FromSlurm(const NodeEnvironment& environment) {
  const Variables& variables = environment.variables;
  Allocation allocation;
  MUSTER_ASSIGN_OR_RETURN(allocation.hosts, SlurmStepHosts(variables));
  allocation.head = allocation.hosts.front();
  allocation.job = SchedulersJobName(variables, environment.pod).value_or(kDefaultJob);
  allocation.nodes = static_cast<int>(allocation.hosts.size());
  allocation.nodes_source = "SLURM_STEP_NODELIST";
  MUSTER_RETURN_IF_ERROR(ReadNodeRank(variables, "SLURM_NODEID", allocation));
  // Where Slurm does not number the nodes in the order of its list, node 0 may not be the head.
  const auto listed =
      std::ranges::find(allocation.hosts, variables.Get("SLURMD_NODENAME").value_or(""));
  if (listed != allocation.hosts.end() && listed - allocation.hosts.begin() != allocation.node_rank)
    allocation.is_head.reset();

  const char* tasks_source =
      variables.Get("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
  MUSTER_ASSIGN_OR_RETURN(const int tasks, ReadNumber(variables, tasks_source));
  if (tasks != 0 && tasks != allocation.nodes) {
    allocation.nodes_error =
        UsageError("muster needs one Slurm task on each node, and starts the workers itself")
            .Note(absl::StrCat(Count(static_cast<uint64_t>(tasks), "task"), " (from ", tasks_source,
                               "), but ", Count(allocation.hosts.size(), "node"),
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

// The variables in which an mpirun gives the number of its processes, in all and on this host.
struct MpiVariables {
  const char* size;
  const char* local_size;
};
// These are Open MPI's, those of MPICH and Intel MPI, and MVAPICH's. `srun --mpi=pmi2` also sets
// PMI_SIZE, but not the other.
constexpr std::array<MpiVariables, 3> kMpiVariables = {
    {{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
     {"PMI_SIZE", "MPI_LOCALNRANKS"},
     {"MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"}}};

// mpirun does not name its hosts, so they are known only if it uses all that Slurm gave it. Its
// ranks need not follow their order, so the store gives the node ranks.
absl::StatusOr<Allocation> FromMpirun(const NodeEnvironment& environment, const MpiVariables& mpi) {
  const Variables& variables = environment.variables;
  Allocation allocation;
  allocation.source = Allocation::Source::kMpirun;
  allocation.job = SchedulersJobName(variables, environment.pod).value_or(kDefaultJob);
  allocation.nodes_source = mpi.size;
  MUSTER_ASSIGN_OR_RETURN(allocation.nodes, ReadNumber(variables, mpi.size));
  MUSTER_ASSIGN_OR_RETURN(const int here, ReadNumber(variables, mpi.local_size));
  if (here > 1) {
    allocation.nodes_error =
        UsageError("muster needs one process of mpirun on each node, and starts the workers itself")
            .Note(
                absl::StrCat("mpirun started ", here, " on this host (from ", mpi.local_size, ")"))
            .Hint(
                "use `mpirun -npernode 1 --bind-to none`, or `-ppn 1` with MPICH; for separate "
                "jobs, give each --standalone");
  }
  std::vector<std::string> hosts = SlurmJobHosts(variables);
  // Open MPI's step leaves out the node on which mpirun runs, but the others' steps do not.
  if (std::ssize(hosts) != allocation.nodes && !variables.Get("OMPI_COMM_WORLD_SIZE") &&
      IsSlurmTask(environment)) {
    MUSTER_ASSIGN_OR_RETURN(hosts, SlurmStepHosts(variables));
  }
  if (!hosts.empty() && std::ssize(hosts) == allocation.nodes) {
    allocation.head = hosts.front();
    allocation.hosts = std::move(hosts);
  }
  return allocation;
}

absl::StatusOr<Allocation> FromSkyPilot(const Variables& variables, const std::string& ips) {
  Allocation allocation;
  allocation.source = Allocation::Source::kSkyPilot;
  allocation.hosts = absl::StrSplit(ips, absl::ByAnyChar("\r\n\t "), absl::SkipEmpty());
  if (allocation.hosts.empty()) return UsageError("SKYPILOT_NODE_IPS names no host");
  allocation.head = allocation.hosts.front();
  allocation.job = variables.Get("SKYPILOT_TASK_ID").value_or("default");
  allocation.nodes = static_cast<int>(allocation.hosts.size());
  allocation.nodes_source = "SKYPILOT_NODE_IPS";
  MUSTER_RETURN_IF_ERROR(ReadNodeRank(variables, "SKYPILOT_NODE_RANK", allocation));
  return allocation;
}

// Reads the variables of a Kubeflow PyTorchJob, whose RANK and WORLD_SIZE count pods and not
// workers.
absl::StatusOr<Allocation> FromKubeflow(const Variables& variables, const std::string& master,
                                        int nodes) {
  Allocation allocation;
  allocation.source = Allocation::Source::kPyTorchJob;
  allocation.head = master;
  allocation.job = kDefaultJob;
  allocation.nodes_source = "WORLD_SIZE";
  MUSTER_ASSIGN_OR_RETURN(allocation.port, ReadNumber(variables, "MASTER_PORT", UINT16_MAX));
  MUSTER_ASSIGN_OR_RETURN(allocation.nodes, ReadNumber(variables, "WORLD_SIZE"));
  MUSTER_RETURN_IF_ERROR(ReadNodeRank(variables, "RANK", allocation));
  const absl::string_view label = ShortHostName(master);
  if (absl::string_view job = label; absl::ConsumeSuffix(&job, "-master-0")) {
    // Newer operators count workers in WORLD_SIZE, which the user's number of nodes corrects.
    for (int i = 0; i < (nodes > 0 ? nodes : allocation.nodes) - 1; ++i) {
      allocation.probable_hosts.push_back(
          absl::StrCat(job, "-worker-", i, master.substr(label.size())));
    }
  }
  return allocation;
}

// The pods of an Indexed Job are named JOB-INDEX, and reach each other under their subdomain.
absl::StatusOr<Allocation> FromIndexedJob(const NodeEnvironment& environment,
                                          const std::string& job, int nodes) {
  const std::string name(ShortHostName(environment.pod.host_name));
  // The subdomain comes from the pod's full name, which the kubelet writes to /etc/hosts.
  std::string domain = absl::StrCat(".", job);
  for (const absl::string_view word :
       absl::StrSplit(environment.pod.hosts_file, absl::ByAnyChar(" \t\n"))) {
    if (absl::StartsWith(word, name + ".")) domain = std::string(word.substr(name.size()));
  }
  Allocation allocation;
  allocation.source = Allocation::Source::kIndexedJob;
  allocation.head = absl::StrCat(job, "-0", domain);
  allocation.port = kDefaultPort;
  allocation.job = job;
  // A JobSet names its Jobs SET-GROUP-NUMBER.
  allocation.may_be_in_job_set =
      std::ranges::count(job, '-') >= 2 &&
      std::ranges::all_of(job.substr(job.rfind('-') + 1), absl::ascii_isdigit);
  for (int i = 0; i < nodes; ++i) allocation.hosts.push_back(absl::StrCat(job, "-", i, domain));
  MUSTER_RETURN_IF_ERROR(ReadNodeRank(environment.variables, "JOB_COMPLETION_INDEX", allocation));
  return allocation;
}

}  // namespace

absl::StatusOr<std::optional<Allocation>> ReadAllocation(const NodeEnvironment& environment,
                                                         int nodes) {
  const Variables& variables = environment.variables;
  // Inside a worker of torchrun or `muster run`, the scheduler's variables describe the outer job.
  if (variables.Get("TORCHELASTIC_RUN_ID")) return std::nullopt;
  for (const MpiVariables& mpi : kMpiVariables) {
    if (variables.Get(mpi.size) && variables.Get(mpi.local_size))
      return FromMpirun(environment, mpi);
  }
  if (IsSlurmTask(environment)) return FromSlurm(environment);
  if (const auto ips = variables.Get("SKYPILOT_NODE_IPS")) return FromSkyPilot(variables, *ips);
  if (const auto master = variables.Get("MASTER_ADDR");
      master && variables.Get("KUBERNETES_SERVICE_HOST") && variables.Get("MASTER_PORT") &&
      variables.Get("RANK") && variables.Get("WORLD_SIZE")) {
    return FromKubeflow(variables, *master, nodes);
  }
  if (const auto job = IndexedJobName(variables, environment.pod))
    return FromIndexedJob(environment, *job, nodes);
  return std::nullopt;
}

}  // namespace muster::discovery
