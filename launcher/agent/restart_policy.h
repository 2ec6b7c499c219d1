// Decides whether the run goes on after an attempt ends, whether that counts as a restart, and how
// long the nodes pause first. It also words the endings. The functions are pure.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "launcher/agent/agent_config.h"

namespace muster::launcher {

// An attempt that runs for less than this before it fails has failed quickly. Loading a large model
// and its data can take minutes, and that is when a storage outage shows.
inline constexpr absl::Duration kLongRun = absl::Minutes(5);

// A scheduler that preempts a job may signal the workers a moment before their launchers. So the
// failure of a worker that SIGTERM has killed is held back for this long.
inline constexpr absl::Duration kLaunchersSignalTime = absl::Milliseconds(750);

// Returns whether `code` is that of a worker, or of a shell around it, that `signal` has killed.
inline bool IsExitBySignal(int code, int signal) { return code == -signal || code == 128 + signal; }

// Returns the ending for a failure, which uses up a restart.
v1::Proposal ProposeFailure(v1::Ending ending);
// Returns the ending for `count` nodes that have left or failed. As in torchrun, that does not
// count against --max-restarts if enough nodes remain, counting the spares. Otherwise it is a
// failure.
v1::Proposal ProposeDeparture(const AgentConfig& config, const v1::AttemptInfo& attempt,
                              v1::Ending ending, uint32_t count = 1);
v1::Proposal ProposeGrowth();
v1::Proposal ProposeSuccess();

// Returns whether the workers ended the attempt, by failing or hanging.
inline bool IsWorkersFailure(const v1::Ending& ending) {
  return ending.outcome() == v1::Ending::FAILED &&
         ending.trigger() == v1::Ending::TRIGGER_UNSPECIFIED;
}
// Returns how many restarts count against --max-restarts, once `attempt` has run for `healthy_for`.
uint32_t CountUsedRestarts(const AgentConfig& config, const v1::AttemptInfo& attempt,
                           absl::Duration healthy_for);
// Makes a failure the run's last if no restart is left, or if a worker has exited with one of
// --fatal-exit-codes. `own_failures` are this node's. Returns whether it has changed the proposal.
bool LimitRestarts(const AgentConfig& config, const v1::AttemptInfo& attempt,
                   const std::vector<v1::FailedWorker>& own_failures, v1::Proposal& proposal);
// Returns the run's record of failures with the counts that the next attempt should have.
v1::FailureRecord CountFailure(const AgentConfig& config, const v1::AttemptInfo& attempt,
                               const v1::Proposal& proposal);
// Returns how long to pause before the next attempt. It is zero after the first of a series of
// quick failures, then one second, and then doubles.
absl::Duration RestartDelay(const AgentConfig& config, const v1::AttemptInfo& attempt,
                            const v1::Proposal& proposal);

v1::Ending EndingWithCause(std::string cause);
// Returns the ending for the loss of a node. `host` is empty if it is not known which is at fault.
v1::Ending EndingForLostNode(std::string cause, const std::string& host);
// Returns the ending for a launcher on `host` that gets a stop signal.
v1::Ending EndingForSignal(std::string cause, const std::string& host, int signal);
// Returns the ending for an error that keeps a node out of the attempt.
v1::Ending EndingForError(uint32_t node_rank, const std::string& host, const Error& error);
// Returns the error to show for `ending`. It depends on nothing else, so every node prints the same
// text.
Error DescribeEnding(const v1::Ending& ending);
// Returns text such as "node 2 (gpu-03)", or "node 2" if the host is not known.
std::string NameNode(uint32_t node_rank, const std::string& host);

}  // namespace muster::launcher
