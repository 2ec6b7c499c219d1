// Decides what torchrun's rendezvous flags mean when taken together. torchrun ignores several of
// them under one backend or another, and job scripts pass values for those that would otherwise be
// wrong.
//
// The command calls this on the main thread, and owns the values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "cli/flags/run_flag_values.h"
#include "cli/flags/run_flags.h"

namespace muster::cli {

// The flags whose effect depends on other flags.
struct TorchrunRendezvous {
  std::string backend = "static";
  RendezvousConf conf;
  // It may be -1, which some tools pass for "none".
  std::optional<int64_t> node_rank;
  // muster's own --timeout, which overrides those of `conf`.
  std::optional<absl::Duration> timeout;
  // The flag for an address that was given an empty value, if any was.
  std::string empty_address_flag;
};

// Completes `request`, or fails if the flags contradict each other.
absl::Status ApplyTorchrunRules(const TorchrunRendezvous& given, RunRequest& request);

}  // namespace muster::cli
