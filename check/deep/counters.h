// The error counters that --deep reads before and after its tests: each GPU's ECC and NVLink errors
// and Xid lines, and the RDMA ports' errors and flaps.
#pragma once

#include <array>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "check/common/check.pb.h"

namespace muster::check {

inline constexpr std::array<const char*, 2> kGpuCounters = {"NVLink errors", "ECC under load"};

// Those of kGpuCounters, by UUID. It uses NVML, so call it in a worker process.
absl::Status ReadGpuCounters(google::protobuf::RepeatedPtrField<Counters>& counters);

// Those that the kernel keeps, for `node`'s GPUs and this host's ports.
std::vector<Counters> ReadKernelCounters(const Node& node);

// The Xid lines of the GPU at `bus_id` in the records of /dev/kmsg. Each counter's value is the
// number of the last record with that Xid, which rises even as old records are dropped. Pure.
Counters FindXids(absl::string_view kernel_log, absl::string_view bus_id);

// A result for each of `before`, by what has risen since. Pure.
DeepResults CompareCounters(const std::vector<Counters>& before,
                            const std::vector<Counters>& after);

}  // namespace muster::check
