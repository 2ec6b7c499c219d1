#include "watch/diagnose.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "proto/messages.h"
#include "watch/describe_rank.h"
#include "watch/explain.h"
#include "watch/symptom.h"

namespace muster::watch {
namespace {

// How many of the first failure's last lines are quoted when another rank is blamed.
constexpr int kQuotedDetailsMax = 2;

template <typename Predicate>
Ranks Select(const Reports& reports, const Ranks& ranks, Predicate is_wanted) {
  Ranks selected;
  std::ranges::copy_if(ranks, std::back_inserter(selected),
                       [&](uint32_t rank) { return is_wanted(reports[rank]); });
  return selected;
}

template <typename Predicate>
Ranks Select(const Reports& reports, Predicate is_wanted) {
  Ranks selected;
  for (const RankReport& report : reports) {
    if (is_wanted(report)) selected.push_back(report.rank());
  }
  return selected;
}

bool HasEnded(const RankReport& report) { return report.condition() >= RankReport::EXITING; }

bool WorksMeanwhile(const RankReport& report) { return report.state().works_meanwhile(); }

// Returns the ranks that others certainly wait for, and that wait for nobody.
Ranks FindAwaited(const Reports& reports, const std::vector<Wait>& waits) {
  const Ranks halted = Select(reports, UnionOf(waits, &Wait::silent), [](const RankReport& each) {
    return each.condition() == RankReport::STOPPED || HasEnded(each);
  });
  Ranks either;
  std::ranges::set_union(UnionOf(waits, &Wait::missing), halted, std::back_inserter(either));
  Ranks awaited;
  std::ranges::set_difference(either, UnionOf(waits, &Wait::waiters), std::back_inserter(awaited));
  return awaited;
}

// Returns nullopt if every wait ends at a call that all its ranks have made.
std::optional<v1::Diagnosis> DiagnoseWaits(const Reports& reports, const std::vector<Wait>& waits) {
  if (const Ranks awaited = FindAwaited(reports, waits); !awaited.empty())
    return ExplainAwaited(reports, waits, awaited);
  if (const std::vector<Wait> cycles = FindCycles(waits, reports.size()); !cycles.empty()) {
    // It is no true cycle if one of its ranks has only started its call, and is held up elsewhere.
    const Ranks elsewhere = Select(reports, UnionOf(cycles, &Wait::missing), WorksMeanwhile);
    return elsewhere.empty() ? ExplainCycle(reports, waits, cycles)
                             : ExplainAwaited(reports, waits, elsewhere);
  }
  const Ranks silent = UnionOf(waits, &Wait::silent);
  const Ranks unwatched = UnionOf(waits, &Wait::unwatched);
  if (silent.empty() && unwatched.empty()) {
    const Ranks in_callback =
        Select(reports, [](const RankReport& each) { return each.state().has_callback(); });
    if (in_callback.empty()) return std::nullopt;
    return ExplainAwaited(reports, waits, in_callback);
  }
  // A rank that waits for a GPU can hold the GIL too, so silence singles out only a minority.
  if (unwatched.empty() && silent.size() <= UnionOf(waits, &Wait::waiters).size())
    return ExplainAwaited(reports, waits, silent);
  Ranks unseen;
  std::ranges::set_union(silent, unwatched, std::back_inserter(unseen));
  return ExplainUnseen(reports, waits, unseen);
}

std::optional<v1::Diagnosis> DiagnoseWithoutWaits(const Reports& reports, absl::Duration quiet) {
  const auto is_idle = [quiet](const RankReport& each) {
    return FromProto(each.idle_for()) >= quiet;
  };
  const Ranks stopped = Select(reports, [&](const RankReport& each) {
    return each.condition() == RankReport::STOPPED && is_idle(each);
  });
  if (!stopped.empty()) return ExplainStopped(reports, stopped);
  const Ranks alive = Select(
      reports, [](const RankReport& each) { return each.condition() != RankReport::EXITED; });
  const bool some_exited = alive.size() < reports.size();
  // Ranks that still have their groups and are busy may each be working alone, as in inference.
  const Ranks done = Select(reports, alive, [&](const RankReport& each) {
    return is_idle(each) || (some_exited && (each.state().exiting() || each.state().has_left()));
  });
  if (alive.empty() || done.size() < alive.size()) return std::nullopt;
  return some_exited ? ExplainNotExiting(reports, alive) : ExplainIdle(reports, alive);
}

bool HasFailed(const RankReport& report) { return report.has_exit() && !report.exit().succeeded(); }

bool HasFailedByItself(const RankReport& report) {
  const bool has_own_exception =
      !report.state().exceptions().empty() && SymptomOf(report) == Exit::NONE;
  return HasFailed(report) && (report.exit().by_own_signal() || has_own_exception);
}

bool DiedOfTimer(const RankReport& report) {
  const int signal = -report.exit().code();
  return signal == SIGALRM || signal == SIGVTALRM || signal == SIGPROF || signal == SIGXCPU;
}

// Returns whether a rank died of a signal that leaves no trace of its reason, so that a timer or a
// watchdog may have ended its wait for another. PyTorch says why before it aborts a rank.
bool MayHaveBeenCutShort(const RankReport& report) {
  const Exit& exit = report.exit();
  return exit.code() < 0 && exit.code() != -SIGABRT && !exit.by_own_signal();
}

v1::FailedWorker DescribeFailedWorker(const RankReport& failed) {
  v1::FailedWorker worker;
  worker.set_rank(failed.rank());
  worker.set_host(failed.host());
  worker.set_exit_code(failed.exit().code());
  worker.set_digest(failed.exit().digest());
  worker.set_is_secondary(SymptomOf(failed) != Exit::NONE);
  return worker;
}

v1::Ending EndingOfRank(const RankReport& failed, v1::Diagnosis::Kind kind) {
  v1::Ending ending = failed.exit().description();
  ending.set_diagnosis(kind);
  *ending.mutable_failed_worker() = DescribeFailedWorker(failed);
  if (kind == v1::Diagnosis::FAILED_RANK) {
    ending.set_culprits(absl::StrCat(failed.rank()));
    ending.add_culprit_hosts(failed.host());
  } else {
    ending.add_details(absl::StrCat("rank ", failed.rank(),
                                    " was only the first to fail; nothing shows whether it was the "
                                    "cause"));
  }
  return ending;
}

v1::Ending EndingOfDiagnosis(const v1::Diagnosis& diagnosis) {
  v1::Ending ending;
  ending.set_cause(diagnosis.message());
  *ending.mutable_details() = diagnosis.notes();
  ending.set_hint(diagnosis.hint());
  ending.set_diagnosis(diagnosis.kind());
  ending.set_culprits(diagnosis.culprits());
  *ending.mutable_culprit_hosts() = diagnosis.culprit_hosts();
  return ending;
}

// Returns the ending for a diagnosis whose culprits may not have failed themselves.
v1::Ending BlameOthers(const v1::Diagnosis& diagnosis, const RankReport& first) {
  v1::Ending ending = EndingOfDiagnosis(diagnosis);
  const v1::Ending& failure = first.exit().description();
  *ending.mutable_failed_worker() = DescribeFailedWorker(first);
  ending.add_details("the first to fail: " + failure.cause());
  const int quoted = std::min(failure.details_size(), kQuotedDetailsMax);
  ending.mutable_details()->Add(failure.details().end() - quoted, failure.details().end());
  return ending;
}

// Returns the ranks that can have made `first` fail, among those that the others waited for.
Ranks FindCauses(const Reports& reports, const std::vector<Wait>& waits, const RankReport& first) {
  const Ranks awaited = Select(reports, FindAwaited(reports, waits), [](const RankReport& each) {
    return SymptomOf(each) == Exit::NONE;
  });
  const Ranks failed = Select(reports, awaited, HasFailed);
  if (!failed.empty()) return failed;
  // Only a rank that has gone closes its connections. One that is merely late does not.
  if (SymptomOf(first) != Exit::CONNECTION_LOST) return {};
  return Select(reports, awaited,
                [](const RankReport& each) { return HasEnded(each) || each.state().has_left(); });
}

// The `unexplained` ranks have failed without pointing at another. Returns the ending if they may
// all have been cut short while they waited for a rank that is still alive.
std::optional<v1::Ending> DiagnoseCutShort(const Reports& reports, const std::vector<Wait>& waits,
                                           const Ranks& unexplained, uint32_t first_rank) {
  const Ranks late = Select(reports, FindAwaited(reports, waits),
                            [](const RankReport& each) { return !HasEnded(each); });
  if (late.empty() || unexplained.empty() ||
      Select(reports, unexplained, MayHaveBeenCutShort) != unexplained) {
    return std::nullopt;
  }
  const RankReport& failed =
      reports[std::ranges::binary_search(unexplained, first_rank) ? first_rank : unexplained[0]];
  if (DiedOfTimer(failed)) return BlameOthers(ExplainAwaited(reports, waits, late), failed);
  // Another signal may have come from outside, at a moment when some rank happened to be behind.
  return EndingOfRank(failed, v1::Diagnosis::FIRST_TO_FAIL);
}

}  // namespace

std::optional<v1::Diagnosis> DiagnoseStall(const Reports& reports, absl::Duration quiet,
                                           const std::optional<v1::Diagnosis>& unmet_worlds) {
  const std::vector<Group> groups = CollectGroups(reports, /*merge_backends=*/false);
  if (const auto mismatch = FindMismatch(reports, groups, /*includes_finished=*/false))
    return ExplainMismatch(reports, *mismatch);
  const std::vector<Wait> waits = FindWaits(reports, groups);
  const Ranks held_up =
      Select(reports, UnionOf(waits, &Wait::waiters), [quiet](const RankReport& each) {
        return !WorksMeanwhile(each) || FromProto(each.idle_for()) >= quiet;
      });
  if (held_up.empty()) return DiagnoseWithoutWaits(reports, quiet);
  if (std::optional<v1::Diagnosis> diagnosis = DiagnoseWaits(reports, waits)) return diagnosis;
  return unmet_worlds ? *unmet_worlds : ExplainAllArrived(reports, waits);
}

v1::Ending DiagnoseFailure(const Reports& reports, uint32_t first_rank,
                           const std::optional<v1::Diagnosis>& unmet_worlds) {
  const RankReport& first = reports[first_rank];
  const Ranks by_themselves = Select(reports, HasFailedByItself);
  const RankReport* own_failure = HasFailedByItself(first) ? &first
                                  : by_themselves.empty()  ? nullptr
                                                           : &reports[by_themselves[0]];
  if (own_failure != nullptr && own_failure->exit().by_own_signal())
    return EndingOfRank(*own_failure, v1::Diagnosis::FAILED_RANK);

  // A mismatch can make a bystander raise an error of any kind.
  const std::vector<Group> groups = CollectGroups(reports, /*merge_backends=*/false);
  if (const auto mismatch = FindMismatch(reports, groups, /*includes_finished=*/true)) {
    const v1::Diagnosis diagnosis = ExplainMismatch(reports, *mismatch);
    if (own_failure == nullptr || diagnosis.culprits() != absl::StrCat(own_failure->rank()))
      return BlameOthers(diagnosis, own_failure != nullptr ? *own_failure : first);
  }
  if (own_failure != nullptr) return EndingOfRank(*own_failure, v1::Diagnosis::FAILED_RANK);

  const std::vector<Wait> waits = FindWaits(reports, groups);
  const Ranks unexplained = Select(reports, [](const RankReport& each) {
    return HasFailed(each) && SymptomOf(each) == Exit::NONE;
  });
  if (std::optional<v1::Ending> ending = DiagnoseCutShort(reports, waits, unexplained, first_rank))
    return *std::move(ending);
  if (const Ranks causes = FindCauses(reports, waits, first); !causes.empty()) {
    if (!HasFailed(reports[causes[0]]))
      return BlameOthers(ExplainAwaited(reports, waits, causes), first);
    const bool includes_first = std::ranges::binary_search(causes, first_rank);
    return EndingOfRank(includes_first ? first : reports[causes[0]], v1::Diagnosis::FAILED_RANK);
  }
  // One rank's timeout closes its connections, so another may be the first to exit.
  const bool timed_out = std::ranges::any_of(
      reports, [](const RankReport& each) { return SymptomOf(each) == Exit::TIMED_OUT; });
  if (timed_out && !waits.empty()) {
    const v1::Diagnosis all_arrived = unmet_worlds.value_or(ExplainAllArrived(reports, waits));
    return BlameOthers(DiagnoseWaits(reports, waits).value_or(all_arrived), first);
  }
  // A rank whose output does not point at another is the likelier cause.
  if (SymptomOf(first) != Exit::NONE && unexplained.size() == 1) {
    const RankReport& failed = reports[unexplained[0]];
    return EndingOfRank(failed, MayHaveBeenCutShort(failed) ? v1::Diagnosis::FIRST_TO_FAIL
                                                            : v1::Diagnosis::FAILED_RANK);
  }
  return EndingOfRank(first, v1::Diagnosis::FIRST_TO_FAIL);
}

bool AwaitsExit(const Reports& reports) {
  return std::ranges::none_of(reports, HasFailedByItself) &&
         std::ranges::any_of(reports, [](const RankReport& each) {
           return each.condition() == RankReport::EXITING && SymptomOf(each) == Exit::NONE;
         });
}

v1::Ending BlameFirstFailure(const RankReport& failed, uint32_t world_size) {
  const bool is_cause = world_size == 1 || failed.exit().by_own_signal();
  return EndingOfRank(failed, is_cause ? v1::Diagnosis::FAILED_RANK : v1::Diagnosis::FIRST_TO_FAIL);
}

v1::Ending EndingForHang(const v1::Diagnosis& stall, absl::Duration hang_timeout) {
  v1::Ending ending = EndingOfDiagnosis(stall);
  ending.set_hung(true);
  ending.add_details(absl::StrCat("the job made no progress for --hang-timeout (",
                                  DescribeDuration(hang_timeout), ")"));
  return ending;
}

}  // namespace muster::watch
