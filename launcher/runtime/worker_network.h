// Finds the address at which this node reaches node 0, which becomes MASTER_ADDR, and the interface
// that gloo should use. The functions block for a few seconds at most, and any thread may call
// them.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/agent/actions.h"

namespace muster::launcher {

// Tries all of node 0's addresses at once, and returns the most preferred that works.
absl::StatusOr<std::string> FindLeaderAddress(const FindLeader& search,
                                              const std::function<bool()>& cancelled);

// gloo advertises whatever the host's name resolves to. If that is not on the network that leads to
// `master_address`, over which the launchers have met, this returns that network's interface.
// Returns nullopt if gloo's choice is good, the user has made one, or the job is on loopback.
std::optional<std::string> ChooseGlooInterface(const std::string& master_address);

}  // namespace muster::launcher
