#include "base/scheduler_job.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/file_io.h"
#include "base/host_list.h"
#include "base/this_host.h"

namespace muster {
namespace {

constexpr absl::string_view kHostNetworkHeader = "# Kubernetes-managed hosts file (host network)";

// Kubeflow gives each pod of a PyTorchJob the address of the first, which is named after the job.
std::optional<std::string> PyTorchJobName(const Variables& variables, const PodIdentity& pod) {
  if (!variables.Get("KUBERNETES_SERVICE_HOST")) return std::nullopt;
  for (const char* variable : {"PET_MASTER_ADDR", "MASTER_ADDR", "PET_RDZV_ENDPOINT"}) {
    std::string address = variables.Get(variable).value_or("");
    // Older operators give the master pod itself this address.
    if (address == "localhost" && variables.Get("RANK") == "0") address = pod.host_name;
    absl::string_view name = absl::string_view(address).substr(0, address.find_first_of(".:"));
    if (absl::ConsumeSuffix(&name, "-master-0") || absl::ConsumeSuffix(&name, "-worker-0"))
      return std::string(name);
  }
  return std::nullopt;
}

}  // namespace

PodIdentity ReadPodIdentity() {
  return {HostName(), Env("JOB_COMPLETION_INDEX") ? ReadFile("/etc/hosts").value_or("") : ""};
}

std::optional<std::string> SlurmJobName(const Variables& variables) {
  const std::optional<std::string> job = variables.Get("SLURM_JOB_ID");
  if (!job) return std::nullopt;
  const std::string requeues = variables.Get("SLURM_RESTART_COUNT").value_or("0");
  return absl::StrCat("slurm-", *job, requeues == "0" ? "" : "-requeue" + requeues);
}

std::optional<std::string> IndexedJobName(const Variables& variables, const PodIdentity& pod) {
  const std::optional<std::string> index = variables.Get("JOB_COMPLETION_INDEX");
  if (!index || absl::StartsWith(pod.hosts_file, kHostNetworkHeader)) return std::nullopt;
  absl::string_view job = ShortHostName(pod.host_name);
  if (!absl::ConsumeSuffix(&job, "-" + *index)) return std::nullopt;
  return std::string(job);
}

std::optional<std::string> SchedulersJobName(const Variables& variables, const PodIdentity& pod) {
  if (const std::optional<std::string> job = SlurmJobName(variables)) {
    // Open MPI starts the processes on its own node outside the step that holds the others.
    const std::optional<std::string> step =
        variables.Get(variables.Get("OMPI_COMM_WORLD_SIZE") ? "PMIX_NAMESPACE" : "SLURM_STEP_ID");
    return step ? absl::StrCat(*job, ".", *step) : *job;
  }
  if (!variables.Get("JOB_COMPLETION_INDEX")) return PyTorchJobName(variables, pod);
  if (std::optional<std::string> job = IndexedJobName(variables, pod)) return job;
  const std::optional<std::string> launch = variables.Get("MUSTER_LAUNCH_ID");
  return launch ? std::optional("job-" + *launch) : std::nullopt;
}

}  // namespace muster
