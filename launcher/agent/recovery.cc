#include "launcher/agent/recovery.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "launcher/agent/host_policy.h"
#include "launcher/agent/restart_policy.h"

namespace muster::launcher {
namespace {

// How long after their grace period the other nodes' workers are waited for.
constexpr absl::Duration kOthersStopTime = absl::Seconds(5);

}  // namespace

bool Recovery::Advance() {
  const v1::Proposal proposal = attempt_.ResolvedProposal();
  if (!has_plan_) has_plan_ = MakePlan(proposal);
  return has_plan_ &&
         (proposal.ending().last() ||
          context_.Due(began_ + RestartDelay(context_.config, attempt_.facts().info, proposal)));
}

bool Recovery::HasEvidenceOfOthers() {
  const AttemptFacts& facts = attempt_.facts();
  if (context_.Due(began_ + context_.config.grace + kOthersStopTime)) return true;
  // A restart has to wait for the store anyway.
  if (!store_.Answers()) return attempt_.Ending()->last();
  // After an outage, the other launchers need a moment to reconnect too.
  return facts.confirmed && facts.state.working() == 0 &&
         context_.Due(store_.reconnected_at() + kResumeGrace);
}

bool Recovery::MakePlan(const v1::Proposal& proposal) {
  const AgentConfig& config = context_.config;
  const AttemptFacts& facts = attempt_.facts();
  const std::optional<v1::FailureRecord::HostFailures> suspect = FindSuspect(facts.info, proposal);
  if (!suspect || suspect->rank() - facts.place.rank() >= facts.place.rank_count()) {
    check_.reset();
    attempt_.SetPlan(PlanRestart(config, facts.info, proposal, std::nullopt));
    return true;
  }
  if (proposal.ending().last()) {
    check_.reset();
  } else if (config.check_interval && !check_) {
    context_.Info("the failure began on this node, so it is checked before the restart");
    check_.emplace(context_);
  }
  if (check_ && !check_->IsOver()) return false;
  if (MayChangeExclusions(facts.info, proposal) && !HasEvidenceOfOthers()) return false;
  v1::RestartPlan plan =
      PlanRestart(config, facts.info, proposal,
                  SuspectEvidence{facts.state.failed_alike(), facts.state.spares(),
                                  check_ ? check_->fault() : std::nullopt});
  if (check_ && check_->has_verdict() && !check_->fault())
    plan.add_notes(absl::StrCat(suspect->host(), " passed a check"));
  attempt_.SetPlan(std::move(plan));
  return true;
}

}  // namespace muster::launcher
