#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace muster::check {

struct Options {
  enum class Backend { kAuto, kNccl, kTcp };

  // Unset means one per GPU, or one without GPUs.
  std::optional<int> workers;
  // kAuto is NCCL, unless no node has a GPU.
  Backend backend = Backend::kAuto;
  int required_gpus = 0;
  // Lets workers outnumber GPUs, by making NCCL take each for a host of its own.
  bool share_gpus = false;
  // Empty means the library that training would use.
  std::string nccl_path;

  // Unset means the backend's default.
  std::optional<uint64_t> bytes;
  std::optional<int> iterations;
  std::optional<absl::Duration> test_timeout;
  // Further sizes at which the whole group times all-reduce. Those above the main size are left
  // out.
  std::vector<uint64_t> sweep;
  bool all_pairs = false;
  // In 10^9 bytes a second.
  std::optional<double> busbw_min;

  // Also load each GPU, test its memory and copies, and watch the error counters.
  bool deep = false;
  // Accept nodes with fewer GPUs, ports or NVLinks than others of their model.
  bool allow_uneven = false;
  // Whether each of the expected hosts must come, even if enough nodes have.
  bool hosts_required = false;
  // Whether the job that follows is known to stay on one node, so that the network cannot matter.
  bool single_node_job = false;

  // Between GPUs it takes about 512 MiB for bandwidth to outweigh latency. Sockets need far less.
  uint64_t BytesOn(bool nccl) const {
    const uint64_t mebibytes = nccl && !share_gpus ? 512 : nccl || !sweep.empty() ? 32 : 4;
    return bytes.value_or(mebibytes << 20);
  }
  int IterationsOn(bool nccl) const { return iterations.value_or(nccl ? 20 : 5); }
  absl::Duration TimeoutOn(bool nccl) const {
    return test_timeout.value_or(absl::Seconds(nccl ? 120 : 60));
  }
};

}  // namespace muster::check
