#include "proto/attempt_result.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/time.h"
#include "proto/messages.h"

namespace muster {

v1::AttemptRecord::Result ResultOf(const v1::Ending& ending) {
  if (ending.outcome() == v1::Ending::FINISHED) return v1::AttemptRecord::SUCCEEDED;
  switch (ending.trigger()) {
    case v1::Ending::NODE_LOST:
      return v1::AttemptRecord::LOST_NODE;
    case v1::Ending::PREEMPTION:
      return v1::AttemptRecord::PREEMPTED;
    case v1::Ending::INTERRUPT:
    case v1::Ending::STOP_COMMAND:
      return v1::AttemptRecord::STOPPED;
    case v1::Ending::RESTART_COMMAND:
      return v1::AttemptRecord::RESTARTED;
    default:
      if (ending.outcome() == v1::Ending::RESIZED) return v1::AttemptRecord::RESIZED;
      return ending.hung() ? v1::AttemptRecord::HUNG : v1::AttemptRecord::FAILED;
  }
}

std::optional<v1::Culprit> CulpritOf(const v1::Ending& ending) {
  // A node that is told to stop is not at fault.
  if (ending.trigger() == v1::Ending::PREEMPTION || ending.trigger() == v1::Ending::INTERRUPT)
    return std::nullopt;
  const v1::FailedWorker& failed = ending.failed_worker();
  v1::Culprit culprit;
  if (ending.diagnosis() == v1::Diagnosis::FIRST_TO_FAIL) {
    if (!ending.has_failed_worker() || failed.is_secondary()) return std::nullopt;
    culprit.set_ranks(absl::StrCat(failed.rank()));
    culprit.add_hosts(failed.host());
    culprit.set_only_first_to_fail(true);
  } else {
    if (ending.culprits().empty() && ending.culprit_hosts().empty()) return std::nullopt;
    culprit.set_ranks(ending.culprits());
    *culprit.mutable_hosts() = ending.culprit_hosts();
  }
  if (ending.has_failed_worker() &&
      RankSet::Parse(culprit.ranks()).value_or(RankSet()).Contains(failed.rank())) {
    culprit.set_exit_code(failed.exit_code());
  }
  return culprit;
}

std::string Describe(v1::AttemptRecord::Result result) {
  if (result == v1::AttemptRecord::LOST_NODE) return "lost a node";
  return absl::AsciiStrToLower(v1::AttemptRecord::Result_Name(result));
}

std::string Describe(const v1::Culprit& culprit) {
  std::string text = Printable(FoldHosts({culprit.hosts().begin(), culprit.hosts().end()}));
  if (const RankSet ranks = RankSet::Parse(culprit.ranks()).value_or(RankSet()); !ranks.empty())
    text = text.empty() ? ranks.Describe() : absl::StrCat(ranks.Describe(), " (", text, ")");
  if (culprit.has_exit_code()) {
    absl::StrAppend(&text, culprit.exit_code() < 0 ? ", signal " : ", exit code ",
                    std::abs(int64_t{culprit.exit_code()}));
  }
  return culprit.only_first_to_fail() ? text + ", first to fail" : text;
}

std::string Describe(const v1::Exclusion& exclusion) {
  return Printable(absl::StrCat(exclusion.host(), " is excluded: ", exclusion.reason()));
}

std::string DescribeRun(const v1::JobHistory& history) {
  const std::string length = DescribeDuration(FromProto(history.duration()));
  std::string state = absl::StrCat(Describe(history.result()), " after ", length);
  if (history.result() == v1::AttemptRecord::RUNNING) state = "has been running for " + length;
  if (history.result() == v1::AttemptRecord::STOPPED ||
      history.result() == v1::AttemptRecord::PREEMPTED) {
    state = "was " + state;
  }
  if (history.result() == v1::AttemptRecord::UNKNOWN)
    state = "has had no launcher in contact with the store since it ran for " + length;
  return absl::StrCat("run ", Printable(history.run_id()), " ", state, "; ",
                      std::floor(history.share_in_attempts() * 1000) / 10,
                      "% of that time was spent in attempts");
}

}  // namespace muster
