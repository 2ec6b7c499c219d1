// How the test double of libnccl reads its settings, logs, and chooses its interface and network.
// Each follows NCCL 2.28.9; the comments name its files.
//
// The last warning belongs to the process. As in NCCL, any thread may write it, without a lock.
//
// RDMA ports and interface speeds are read from sysfs, over which tests mount their own folders.
// Tests also set these variables:
//   DOUBLE_PLUGIN         `ofi` loads aws-ofi-nccl
//   DOUBLE_NETWORK_SHARE  the percentage of its rating that the network delivers (default 90)
// Faults:
//   no-verbs      libibverbs is not installed
//   no-gpudirect  the adapters cannot reach GPU memory
//   no-efa        libfabric has no EFA provider, and offers TCP
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

namespace doubles {

// Copies the settings of NCCL's configuration files into the environment, except those that it
// already has (misc/param.cc).
void LoadNcclFiles();

// Info() and Warn() log as NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE say (debug.cc).
void Info(const std::string& subsystem, const std::string& text);
void Warn(const std::string& text);
const char* LastWarning();

struct SocketInterface {
  std::string name;
  sockaddr_storage address;
};

// Returns the interfaces that NCCL would choose. Its bootstrap uses the first, and its socket
// network uses them all (misc/socket.cc).
std::vector<SocketInterface> FindInterfaces();

struct Network {
  struct Adapter {
    std::string name;
    // The rated speed, in 10^9 bytes a second like every speed here.
    double rate;
  };
  std::string name;
  std::vector<Adapter> adapters = {};
  bool gpudirect = false;

  // Returns the speed that NCCL's search would plan for `gpus` GPUs on this host.
  double PlannedSpeed(int gpus) const;
};

// Returns the first that works of the plugin, InfiniBand and sockets (plugin/net.cc). Returns
// nullopt if NCCL_NET names one that does not work.
std::optional<Network> ChooseNetwork();

}  // namespace doubles
