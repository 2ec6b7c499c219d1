// Decides which hosts a run leaves out, and which it takes back. The functions are pure.
//
// A host is excluded if it fails a check, or if two failures in a row begin there. The second kind
// of exclusion is on trial until the job has run well without the host. If the same failure goes on
// meanwhile, the script is at fault, and the exclusion is taken back. docs/healing.md has the
// rules.
#pragma once

#include <optional>
#include <string>

#include "launcher/agent/agent_config.h"

namespace muster::launcher {

// What the node that a failure points at has found out since.
struct SuspectEvidence {
  // How many nodes, itself included, had a worker that failed with the same exit code and message.
  uint32_t failed_alike = 0;
  uint32_t spares = 0;
  // What a check has found wrong with it.
  std::optional<std::string> fault = std::nullopt;
};

// Returns the host and the rank at which the workers' failure began, if it began on one host.
std::optional<v1::FailureRecord::HostFailures> FindSuspect(const v1::AttemptInfo& attempt,
                                                           const v1::Proposal& proposal);
// Returns whether the failure could get a host excluded, given enough nodes, or taken back.
bool MayChangeExclusions(const v1::AttemptInfo& attempt, const v1::Proposal& proposal);
// Returns whether the next attempt could do without one of this attempt's nodes.
bool CanSpareNode(const AgentConfig& config, const v1::AttemptInfo& attempt, uint32_t spares);

// Returns what follows from the end of `attempt`. Only the node that holds the suspect's rank
// passes `evidence`, and only its plan changes any exclusion.
v1::RestartPlan PlanRestart(const AgentConfig& config, const v1::AttemptInfo& attempt,
                            const v1::Proposal& proposal,
                            const std::optional<SuspectEvidence>& evidence);

v1::Exclusion ExclusionForCheck(const std::string& host, const std::string& fault);

}  // namespace muster::launcher
