#include "check/probes/gpu_inventory.h"

#include <net/if.h>

#include "base/environment_variables.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/time.h"
#include "check/common/probe_results.h"
#include "check/probes/find_nccl_library.h"
#include "check/probes/gpu_health.h"
#include "check/probes/read_nccl_variables.h"
#include "gpu/cuda_driver.h"
#include "gpu/nccl_library.h"
#include "gpu/software_fault.h"
#include "proto/messages.h"

namespace muster::check {
namespace {

absl::Status ListGpus(Node& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto cuda, gpu::CudaDriver::Load());
  MUSTER_ASSIGN_OR_RETURN(const std::vector<gpu::Gpu> gpus, cuda.ListGpus());
  for (const gpu::Gpu& found : gpus) {
    Gpu& entry = *node.add_gpus();
    entry.set_name(found.name);
    entry.set_uuid(found.uuid);
    entry.set_bus_id(found.bus_id);
  }
  return gpus.empty() ? absl::NotFoundError("the driver sees no GPU") : absl::OkStatus();
}

// Records the interface that NCCL chooses. A unique id holds the address that NCCL picked, so
// reading it works whatever rules and files this version of NCCL follows.
absl::Status RecordNcclInterface(const gpu::NcclLibrary& nccl, Node& node) {
  gpu::NcclId id{};
  if (const absl::Status made = nccl.Check(nccl.ncclGetUniqueId(&id), "ncclGetUniqueId");
      !made.ok()) {
    const std::optional<std::string> setting = Env("NCCL_SOCKET_IFNAME");
    return gpu::SoftwareFault(Error(made).headline())
        .Note(nccl.DescribeLastWarning())
        .Note(setting ? "NCCL_SOCKET_IFNAME is " + Quoted(*setting) : "")
        .Hint("check NCCL_SOCKET_IFNAME, in the environment and in /etc/nccl.conf");
  }
  const std::optional<gpu::BootstrapAddress> address = nccl.AddressIn(id);
  for (const auto& [name, ip, link] : AllInterfaces()) {
    if (!address || ip != address->ip) continue;
    if (address->scope != 0 && address->scope != if_nametoindex(name.c_str())) continue;
    Interface& interface = *node.add_interfaces();
    interface.set_name(Printable(name));
    interface.set_address(ip.ToString());
    interface.set_scope(address->scope);
    return absl::OkStatus();
  }
  AddProbe(node, "NCCL's interface", Probe::SKIPPED,
           "its id holds no address of this host, so the interface is a guess");
  return absl::OkStatus();
}

}  // namespace

absl::Status TakeGpuInventory(const WorkerTask& task, Inventory& inventory) {
  // The search for NCCL runs Python. If that hangs, it must not use up the worker's time, which
  // would look like a hung GPU.
  const absl::Time search_deadline = Now() + absl::Seconds(task.timeout_seconds()) * 3 / 4;
  Node& node = *inventory.mutable_node();
  if (absl::Status listed = ListGpus(node); !listed.ok()) {
    if (!absl::IsNotFound(listed)) return listed;
    *inventory.mutable_fault() = ToProblem(listed);
    inventory.set_software_fault(!gpu::CudaDriver::IsInstalled());
    return absl::OkStatus();
  }
  if (task.kind() == WorkerTask::COUNT_GPUS) return absl::OkStatus();
  ProbeGpus(task.bytes_needed(), node);

  const std::string path =
      task.nccl_path().empty() ? FindTrainingNccl(search_deadline, node) : task.nccl_path();
  MUSTER_ASSIGN_OR_RETURN(const auto nccl, gpu::NcclLibrary::Load(path));
  node.set_nccl_path(Printable(nccl.path()));
  node.set_nccl_version(nccl.version());
  MUSTER_RETURN_IF_ERROR(RecordNcclInterface(nccl, node));
  // NCCL has now copied its configuration files into the environment.
  ReadNcclVariables(inventory);
  return absl::OkStatus();
}

}  // namespace muster::check
