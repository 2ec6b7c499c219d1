// Decides whether the run goes on after an attempt ends, and whether that counts as a restart. It
// also words the endings. The functions are pure.
#pragma once

#include <string>

#include "base/error.h"
#include "launcher/agent/agent_config.h"

namespace muster::launcher {

inline bool HasRestartLeft(const AgentConfig& config, const v1::AttemptInfo& attempt) {
  return attempt.restart_count() < config.max_restarts;
}

// Returns the ending for a failure, which uses up a restart, and is the last if none is left.
v1::Proposal ProposeFailure(const AgentConfig& config, const v1::AttemptInfo& attempt,
                            v1::Ending ending);
// Returns the ending for `count` nodes that have left or failed. As in torchrun, that does not
// count against --max-restarts if enough nodes remain, counting the spares. Otherwise it is a
// failure.
v1::Proposal ProposeDeparture(const AgentConfig& config, const v1::AttemptInfo& attempt,
                              v1::Ending ending, uint32_t count = 1);
v1::Proposal ProposeGrowth();
v1::Proposal ProposeSuccess();

v1::Ending EndingWithCause(std::string cause);
// Returns the ending for an error that keeps a node out of the attempt.
v1::Ending EndingForError(const std::string& node, const Error& error);
// Returns the error to show for `ending`. It depends on nothing else, so every node prints the same
// text.
Error DescribeEnding(const v1::Ending& ending);
// Returns text such as "node 2 (gpu-03)", or "node 2" if the host is not known.
std::string NameNode(uint32_t node_rank, const std::string& host);

}  // namespace muster::launcher
