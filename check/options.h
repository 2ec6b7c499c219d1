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
  // Further sizes at which the whole group times all-reduce. None is above `bytes`.
  std::vector<uint64_t> sweep;
  bool all_pairs = false;
  // In 10^9 bytes a second.
  std::optional<double> busbw_min;

  // nccl-tests' defaults, and as much as TCP moves in about the same time.
  uint64_t BytesOn(bool nccl) const { return bytes.value_or(uint64_t{nccl ? 32U : 4U} << 20); }
  int IterationsOn(bool nccl) const { return iterations.value_or(nccl ? 20 : 5); }
  absl::Duration TimeoutOn(bool nccl) const {
    return test_timeout.value_or(absl::Seconds(nccl ? 120 : 60));
  }
};

}  // namespace muster::check
