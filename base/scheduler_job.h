// Derives a job's name from the scheduler that started this process. Launchers and clients share
// this, so that all the processes of one job arrive at the same name.
//
// ReadPodIdentity() reads the system, and the other functions are pure. Any thread may call them.
#pragma once

#include <optional>
#include <string>

#include "base/environment_variables.h"

namespace muster {

// What a Kubernetes pod can tell of its own name.
struct PodIdentity {
  std::string host_name = {};
  // The text of /etc/hosts, which the kubelet writes. It is read only in an Indexed Job.
  std::string hosts_file = {};
};
PodIdentity ReadPodIdentity();

// Returns "slurm-1234" for Slurm's job 1234, or "slurm-1234-requeue2" once it has been requeued
// twice, since it must not find the keys of its earlier runs. Returns nullopt outside Slurm.
std::optional<std::string> SlurmJobName(const Variables& variables);

// Returns the name of the Indexed Job whose pods are named JOB-INDEX. Returns nullopt for any other
// process, and for a pod on the host's network, which has its host's name.
std::optional<std::string> IndexedJobName(const Variables& variables, const PodIdentity& pod);

// Returns the name of Slurm's job and step, such as "slurm-1234.0", or of the PyTorchJob or Indexed
// Job. Returns nullopt if none of those started this process, or its name cannot be learned.
std::optional<std::string> SchedulersJobName(const Variables& variables, const PodIdentity& pod);

}  // namespace muster
