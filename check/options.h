#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace muster::check {

struct Options {
  enum class Backend { kAuto, kNccl, kTcp };

  // The store, and the job under whose name the check makes jobs of its own.
  std::string address;
  std::string job;
  int nodes = 1;
  // The hosts expected, if known.
  std::vector<std::string> hosts;
  // For the store and the other nodes.
  absl::Duration roll_call_timeout;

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
  absl::Duration test_timeout = absl::Minutes(2);
};

}  // namespace muster::check
