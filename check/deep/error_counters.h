// Reads the error counters that --deep compares before and after its tests: each GPU's ECC errors,
// NVLink errors and Xid errors (the NVIDIA driver's reports in the kernel's log), and the RDMA
// ports' errors and link flaps. The caller owns the results, and no state is kept, so any thread
// may call the functions.
#pragma once

#include <array>
#include <vector>

#include "absl/status/status.h"
#include "check/common/check.pb.h"

namespace muster::check {

inline constexpr std::array<const char*, 2> kGpuCounters = {"NVLink errors", "ECC under load"};

// Appends the kGpuCounters of each GPU to `counters`, identified by the GPU's UUID. This uses NVML,
// which can hang, so call it only in a worker process.
absl::Status ReadGpuCounters(google::protobuf::RepeatedPtrField<Counters>& counters);

// Returns the counters that the kernel keeps: this host's RDMA port errors, and the Xid errors of
// each of `node`'s GPUs.
std::vector<Counters> ReadKernelCounters(const Node& node);

}  // namespace muster::check
