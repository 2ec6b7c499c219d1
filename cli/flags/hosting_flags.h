// Parses the values of the flags that the commands which may host a store share: `serve`, `run` and
// `check`.
//
// The functions keep no state. Commands call them on the main thread.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "discovery/rendezvous_config.h"

namespace muster::cli {

// Parses --bind, which is an IP address or a host name, without a port.
absl::StatusOr<Ip> ParseBindAddress(const std::string& text);
// Parses --allow, which is a comma-separated list of CIDR ranges, and adds them to `allow`.
absl::Status TakeAllowed(const std::string& text, std::vector<Subnet>& allow);
absl::StatusOr<absl::Duration> ParseSilenceLimit(const std::string& text);
// Parses a number of nodes, "N" or "MIN:MAX", into `rendezvous`. `source` is the flag or variable
// that gave it, for errors.
absl::Status TakeNodes(const std::string& text, const std::string& source,
                       discovery::RendezvousFlags& rendezvous);

// Works out where the job meets from `rendezvous` and this process's environment, and prints any
// warnings.
absl::StatusOr<discovery::RendezvousConfig> ResolveRendezvous(
    const discovery::RendezvousFlags& rendezvous);

}  // namespace muster::cli
