#include "launcher/agent/host_policy.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/rank_set.h"
#include "launcher/agent/restart_policy.h"
#include "proto/attempt_result.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

using HostFailures = v1::FailureRecord::HostFailures;
using FailuresList = google::protobuf::RepeatedPtrField<HostFailures>;

// More bad hosts than this at one time are less likely than a fault in the script.
constexpr int kHostsOnTrialMax = 4;
constexpr int kFailingRanksMax = 8;

template <typename Predicate>
void EraseIf(FailuresList& suspects, Predicate is_unwanted) {
  suspects.erase(std::remove_if(suspects.begin(), suspects.end(), is_unwanted), suspects.end());
}

bool EndedAlike(const HostFailures& a, const HostFailures& b) {
  return a.has_exit_code() == b.has_exit_code() && a.exit_code() == b.exit_code();
}

// A script may treat its last rank specially, and that has another number once the job has shrunk.
bool HaveSameRank(const HostFailures& a, const HostFailures& b) {
  return a.rank() == b.rank() || (a.rank() + 1 == a.world_size() && b.rank() + 1 == b.world_size());
}

// Each useless exclusion doubles the number, so that a failing script seldom costs a host.
uint32_t FailuresToExclude(const v1::FailureRecord& record) {
  constexpr uint32_t kDoublingsMax = 16;
  return 2U << std::min(record.useless_exclusions(), kDoublingsMax);
}

// Forgets the failures that an attempt has left behind by running for `healthy_for`.
void ForgetOldFailures(absl::Duration healthy_for, v1::FailureRecord& record) {
  const auto is_old = [healthy_for](const HostFailures& failure) {
    return healthy_for >= std::max(kLongRun, 2 * FromProto(failure.healthy_for()));
  };
  EraseIf(*record.mutable_on_trial(), is_old);
  EraseIf(*record.mutable_failing_ranks(), is_old);
  if (healthy_for >= kLongRun) record.clear_useless_exclusions();
}

// Takes back the exclusions that are on trial for a failure like `failure`.
void TakeBack(const HostFailures& failure, const std::string& reason, v1::RestartPlan& plan) {
  EraseIf(*plan.mutable_failures()->mutable_on_trial(), [&](const HostFailures& excluded) {
    if (EndedAlike(excluded, failure)) plan.add_readmit(excluded.host());
    return EndedAlike(excluded, failure);
  });
  if (!plan.readmit().empty()) plan.set_readmit_reason(reason);
}

// Returns whether `failure` belongs to its rank rather than to its host, and records that.
bool HasFollowedRank(const HostFailures& failure, v1::FailureRecord& record) {
  const auto is_same = [&failure](const HostFailures& other) {
    return EndedAlike(other, failure) && other.digest() == failure.digest() &&
           HaveSameRank(other, failure);
  };
  FailuresList& ranks = *record.mutable_failing_ranks();
  const auto known = std::ranges::find_if(ranks, is_same);
  if (known != ranks.end() && known->host() != failure.host()) known->set_count(known->count() + 1);
  // One failure elsewhere may have been chance, so it does not clear the host that was excluded.
  if (known != ranks.end()) return known->count() > 1;
  const auto excluded = std::ranges::find_if(record.on_trial(), is_same);
  if (excluded == record.on_trial().end()) return false;
  if (ranks.size() >= kFailingRanksMax) ranks.erase(ranks.begin());
  (*ranks.Add() = *excluded).set_count(1);
  return true;
}

std::string DescribeFailures(const HostFailures& suspect) {
  v1::Culprit last;
  last.set_ranks(absl::StrCat(suspect.rank()));
  if (suspect.has_exit_code()) last.set_exit_code(suspect.exit_code());
  return absl::StrCat(suspect.count(), " failures in a row began there (", Describe(last), ")");
}

// `earlier` is the suspect of the failure before this one.
void JudgeFailure(const AgentConfig& config, const v1::AttemptInfo& attempt, bool is_last,
                  const HostFailures& earlier, const HostFailures& suspect,
                  const SuspectEvidence& evidence, v1::RestartPlan& plan) {
  v1::FailureRecord& record = *plan.mutable_failures();
  // Its host is back, since the job had too few nodes or a user said so.
  EraseIf(*record.mutable_on_trial(),
          [&](const HostFailures& each) { return each.host() == suspect.host(); });
  if (evidence.failed_alike > std::max(attempt.node_count() / 2, 1U))
    return TakeBack(suspect, "the same failure has hit most of the other nodes", plan);

  if (HasFollowedRank(suspect, record)) {
    TakeBack(suspect, absl::StrCat("the failure has followed its rank to ", suspect.host()), plan);
    if (plan.readmit().empty())
      plan.add_notes(
          absl::StrCat("rank ", suspect.rank(),
                       " has failed like this on more than one host, so none is excluded"));
    return;
  }

  const bool keeps_failing = suspect.count() >= FailuresToExclude(record);
  const bool may_exclude = !is_last && CanSpareNode(config, attempt, evidence.spares) &&
                           record.on_trial_size() < kHostsOnTrialMax;
  const bool earlier_was_kept =
      earlier.count() > 0 &&
      std::ranges::count(record.on_trial(), earlier.host(), &HostFailures::host) == 0;
  const bool has_moved = earlier_was_kept && suspect.count() == 1 && EndedAlike(earlier, suspect);
  *record.mutable_suspect() = suspect;
  if (has_moved || is_last || (keeps_failing && !may_exclude)) {
    TakeBack(suspect, "the same failure has gone on, on other hosts", plan);
    if (!plan.readmit().empty())
      return record.set_useless_exclusions(record.useless_exclusions() + 1);
  }
  if (keeps_failing && may_exclude) {
    plan.mutable_exclude()->set_evidence(v1::Exclusion::FAILURES);
    plan.mutable_exclude()->set_reason(DescribeFailures(suspect));
    *record.add_on_trial() = suspect;
  } else if (suspect.count() == FailuresToExclude(record) && !is_last &&
             !CanSpareNode(config, attempt, evidence.spares)) {
    plan.add_notes(absl::StrCat(suspect.host(),
                                " stays in the job, since too few nodes would remain, although ",
                                DescribeFailures(suspect)));
  }
}

}  // namespace

std::optional<HostFailures> FindSuspect(const v1::AttemptInfo& attempt,
                                        const v1::Proposal& proposal) {
  const std::optional<v1::Culprit> culprit = CulpritOf(proposal.ending());
  if (!IsWorkersFailure(proposal.ending()) || !culprit || culprit->hosts_size() != 1)
    return std::nullopt;
  const RankSet ranks = RankSet::Parse(culprit->ranks()).value_or(RankSet());
  if (ranks.empty()) return std::nullopt;
  HostFailures suspect;
  suspect.set_host(culprit->hosts(0));
  suspect.set_count(1);
  suspect.set_rank(ranks.first());
  suspect.set_world_size(attempt.world_size());
  if (culprit->has_exit_code()) {
    suspect.set_exit_code(culprit->exit_code());
    suspect.set_digest(proposal.ending().failed_worker().digest());
  }
  *suspect.mutable_healthy_for() = proposal.healthy_for();
  if (const HostFailures& earlier = attempt.failures().suspect();
      earlier.host() == suspect.host()) {
    suspect.set_count(earlier.count() + 1);
    *suspect.mutable_healthy_for() =
        ToProto(std::max(FromProto(earlier.healthy_for()), FromProto(proposal.healthy_for())));
  }
  return suspect;
}

bool MayChangeExclusions(const v1::AttemptInfo& attempt, const v1::Proposal& proposal) {
  const std::optional<HostFailures> suspect = FindSuspect(attempt, proposal);
  return suspect &&
         (!attempt.failures().on_trial().empty() ||
          (suspect->count() >= FailuresToExclude(attempt.failures()) && !proposal.ending().last()));
}

bool CanSpareNode(const AgentConfig& config, const v1::AttemptInfo& attempt, uint32_t spares) {
  return !config.is_alone() && attempt.node_count() + spares > config.join.world().min();
}

v1::RestartPlan PlanRestart(const AgentConfig& config, const v1::AttemptInfo& attempt,
                            const v1::Proposal& proposal,
                            const std::optional<SuspectEvidence>& evidence) {
  const absl::Duration healthy_for = FromProto(proposal.healthy_for());
  v1::RestartPlan plan;
  v1::FailureRecord& record = *plan.mutable_failures() = CountFailure(config, attempt, proposal);
  ForgetOldFailures(healthy_for, record);
  // An attempt that is soon cut short for another reason says nothing of the suspect.
  if (IsWorkersFailure(proposal.ending()) || healthy_for >= kLongRun) record.clear_suspect();
  const std::optional<HostFailures> suspect = FindSuspect(attempt, proposal);
  if (!suspect || !evidence) return plan;
  plan.set_from_suspect(true);
  if (evidence->fault) {
    *plan.mutable_exclude() = ExclusionForCheck(suspect->host(), *evidence->fault);
  } else if (!config.is_alone()) {
    JudgeFailure(config, attempt, proposal.ending().last(), attempt.failures().suspect(), *suspect,
                 *evidence, plan);
  }
  return plan;
}

v1::Exclusion ExclusionForCheck(const std::string& host, const std::string& fault) {
  v1::Exclusion exclusion;
  exclusion.set_host(host);
  exclusion.set_evidence(v1::Exclusion::CHECK);
  exclusion.set_reason(absl::StrCat("it failed a check (", fault, ")"));
  return exclusion;
}

}  // namespace muster::launcher
