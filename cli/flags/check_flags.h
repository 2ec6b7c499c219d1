// Parses the flags of `muster check`.
//
// The result is a plain value that the caller owns. The command calls this on the main thread.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "check/common/options.h"
#include "cli/flags/parser.h"
#include "discovery/rendezvous_config.h"

namespace muster::cli {

struct CheckRequest {
  check::Options options;
  discovery::RendezvousFlags rendezvous;
  std::optional<absl::Duration> timeout;
  bool ssh = false;
  // The entries of --hosts, with their users.
  std::vector<std::string> logins;
  // The files of --report, --good-hosts and --bad-hosts.
  std::optional<std::string> page;
  std::optional<std::string> good_hosts;
  std::optional<std::string> bad_hosts;
};

absl::StatusOr<CheckRequest> ParseCheckFlags(Invocation& invocation);

}  // namespace muster::cli
