// Parses the flags of `muster run`, which are torchrun's and a few of muster's own.
//
// The result is a plain value that the caller owns. The command calls this on the main thread.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/flags/parser.h"
#include "cli/flags/torchrun_parser.h"
#include "discovery/rendezvous_config.h"
#include "launcher/process/run_options.h"

namespace muster::cli {

struct RunRequest {
  launcher::Options options;
  discovery::RendezvousFlags rendezvous;
  // The value of --nproc-per-node: a number or a kind of device. Unset means muster's default.
  std::optional<std::string> workers;
  // Whether the command carries one of torchrun's own rendezvous flags.
  bool torchrun_style = false;
  // The flags of the command line, without those that only a PET_ variable gave.
  std::vector<TypedFlag> typed_flags;
  bool ssh = false;
  // The entries of --hosts, with the users that some may name, as in `ubuntu@gpu-01`.
  std::vector<std::string> logins;
  bool check = false;
  bool allow_uneven = false;
  std::optional<std::string> result_file;
  // The help text for the flags, if --help was given. The other fields then mean nothing.
  std::string help;
};

absl::StatusOr<RunRequest> ParseRunFlags(const std::vector<std::string>& words);

// Returns the flags for shell completion.
std::vector<FlagInfo> ListRunFlags();

}  // namespace muster::cli
