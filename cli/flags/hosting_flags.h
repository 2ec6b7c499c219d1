// Values that every command which may host a store takes.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "discovery/rendezvous_config.h"

namespace muster::cli {

absl::StatusOr<Ip> ParseBindAddress(const std::string& text);
// Adds a list of ranges to `allow`.
absl::Status TakeAllowed(const std::string& text, std::vector<Subnet>& allow);
absl::StatusOr<absl::Duration> ParseSilenceLimit(const std::string& text);
// Reads "N" or "MIN:MAX".
absl::Status TakeNodes(const std::string& text, const std::string& source,
                       discovery::RendezvousFlags& rendezvous);

// Works out where the job meets from `rendezvous` and this process's environment, and prints any
// warnings.
absl::StatusOr<discovery::RendezvousConfig> ResolveRendezvous(
    const discovery::RendezvousFlags& rendezvous);

}  // namespace muster::cli
