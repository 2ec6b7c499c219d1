// Turns the user's options, and what this host knows of itself, into the settings of an Agent. It
// reads files and may ask a name server. Any thread may call it.
#pragma once

#include "absl/status/statusor.h"
#include "discovery/rendezvous_config.h"
#include "launcher/agent/agent_config.h"
#include "launcher/process/run_options.h"

namespace muster::launcher {

// The time that a stop may take beyond Options::grace, to kill the workers and to tell the store
// and the other launchers.
inline constexpr absl::Duration kStopMargin = absl::Seconds(20);

// The result lacks only the node's `peer_port`.
absl::StatusOr<AgentConfig> MakeAgentConfig(const Options& options,
                                            const discovery::RendezvousConfig& config);

}  // namespace muster::launcher
