// The flags of `muster run`: torchrun's, and a few more.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cli/flags/parser.h"
#include "discovery/rendezvous_config.h"
#include "launcher/options.h"

namespace muster::cli {

struct RunRequest {
  launcher::Options options;
  discovery::RendezvousFlags rendezvous;
  // A number, "gpu", "cpu" or "auto". Unset means muster's default.
  std::optional<std::string> workers;
  // Whether the command carries one of torchrun's own rendezvous flags.
  bool torchrun_style = false;
  bool check = false;
  bool allow_uneven = false;
  // Set instead of all else by --help.
  std::string help;
};

absl::StatusOr<RunRequest> ParseRunFlags(const std::vector<std::string>& words);

std::vector<FlagInfo> ListRunFlags();

}  // namespace muster::cli
