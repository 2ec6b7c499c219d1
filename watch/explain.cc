#include "watch/explain.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "watch/describe_rank.h"
#include "watch/symptom.h"

namespace muster::watch {
namespace {

// A diagnosis goes to every node, so it must stay small whatever the job's size.
constexpr size_t kListedRangesMax = 1000;
constexpr size_t kListedHostsMax = 64;
constexpr size_t kDescribedWaitsMax = 6;

std::string ListRanks(const Ranks& ranks) {
  const RankSet all = ToRankSet(ranks);
  if (all.ranges().size() <= kListedRangesMax) return all.ToString();
  return all
      .Intersection(RankSet::Span(0, std::next(all.ranges().begin(), kListedRangesMax)->first))
      .ToString();
}

void AddNotes(v1::Diagnosis& diagnosis, const std::vector<std::string>& notes) {
  for (const std::string& note : notes) diagnosis.add_notes(note);
}

// Describes the waits, starting with those for `awaited`, or if that is empty, with those for
// nobody. Then come those with the most waiters.
void AddWaits(v1::Diagnosis& diagnosis, const Reports& reports, const std::vector<Wait>& waits,
              const Ranks& awaited) {
  const auto is_awaited = [&](uint32_t rank) { return std::ranges::binary_search(awaited, rank); };
  std::vector<std::tuple<bool, int64_t, const Wait*>> sorted;
  for (const Wait& wait : waits) {
    const bool is_direct = wait.missing.empty() && wait.silent.empty()
                               ? awaited.empty()
                               : std::ranges::any_of(wait.missing, is_awaited) ||
                                     std::ranges::any_of(wait.silent, is_awaited);
    sorted.emplace_back(!is_direct, -std::ssize(wait.waiters), &wait);
  }
  std::ranges::sort(sorted);
  for (size_t i = 0; i < std::min(sorted.size(), kDescribedWaitsMax); ++i)
    diagnosis.add_notes(DescribeWait(reports, *std::get<const Wait*>(sorted[i])));
  if (sorted.size() > kDescribedWaitsMax) {
    diagnosis.add_notes(absl::StrCat("other ranks wait in ",
                                     Count(sorted.size() - kDescribedWaitsMax, "more call")));
  }
}

// Sets the message to "RANKS `singular`: it is idle at ..." or to "RANKS `plural`", and adds what
// else is known of those ranks.
void DescribeCulprits(v1::Diagnosis& diagnosis, const Reports& reports, const Ranks& culprits,
                      const std::string& singular, const std::string& plural) {
  const std::string names = NameWithHosts(reports, culprits);
  if (culprits.size() > 1) {
    diagnosis.set_message(absl::StrCat(names, " ", plural));
    return AddNotes(diagnosis, DescribeActivities(reports, culprits));
  }
  const RankReport& report = reports[culprits[0]];
  diagnosis.set_message(absl::StrCat(names, " ", singular, ": it ", DescribeActivity(report)));
  AddNotes(diagnosis, DescribeDetails(report));
}

const Call* FindCall(const RankReport& report, const std::string& group, uint64_t number) {
  for (const GroupState& state : report.state().groups()) {
    const auto found = std::ranges::find(state.calls(), number, &Call::number);
    if (state.name() == group && found != state.calls().end()) return &*found;
  }
  return nullptr;
}

// Says where a rank that has left made its last call. If the others made that call elsewhere, the
// rank has probably been out of step for a while, with tensors that happened to have the same size.
void AddLastCall(v1::Diagnosis& diagnosis, const Reports& reports, const Wait& wait,
                 const RankReport& leaver) {
  const auto state = std::ranges::find(leaver.state().groups(), wait.group_name, &GroupState::name);
  if (state == leaver.state().groups().end() || !state->recorded() || state->calls().empty())
    return;
  const Call& last = *state->calls().rbegin();
  std::string note = absl::StrCat("its last call was #", last.number(), ", ", DescribeCall(last),
                                  AtSite(last.site()));
  const Call* others = FindCall(reports[wait.waiters[0]], wait.group_name, last.number());
  if (others != nullptr && AtSite(others->site()) != AtSite(last.site())) {
    absl::StrAppend(&note, "; rank ", wait.waiters[0], " made that call", AtSite(others->site()),
                    ", so a call may have been skipped earlier, and the wrong tensors combined");
  }
  diagnosis.add_notes(note);
}

std::string DescribeVariant(const Mismatch::Variant& variant) {
  if (variant.call == nullptr) return "passed a smaller tensor than gloo then received";
  return absl::StrCat(variant.call->implicit() ? "made " : "called ", DescribeCall(*variant.call),
                      AtSite(variant.call->site()));
}

bool IsUnwatchedPyTorch(const RankReport& report) {
  return !report.has_hook() && std::ranges::any_of(report.stack(), [](const v1::Frame& frame) {
    return absl::StrContains(frame.file(), "/torch/");
  });
}

}  // namespace

Ranks UnionOf(const std::vector<Wait>& waits, Ranks Wait::*field) {
  Ranks all;
  for (const Wait& wait : waits) all.insert(all.end(), (wait.*field).begin(), (wait.*field).end());
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

v1::Diagnosis MakeDiagnosis(v1::Diagnosis::Kind kind, const Reports& reports, const Ranks& culprits,
                            const Ranks& waiting) {
  v1::Diagnosis diagnosis;
  diagnosis.set_kind(kind);
  diagnosis.set_culprits(ListRanks(culprits));
  diagnosis.set_waiting(ListRanks(waiting));
  std::set<std::string> hosts;
  for (const uint32_t rank : culprits) {
    if (hosts.size() < kListedHostsMax && hosts.insert(reports[rank].host()).second)
      diagnosis.add_culprit_hosts(reports[rank].host());
  }
  return diagnosis;
}

v1::Diagnosis ExplainMismatch(const Reports& reports, const Mismatch& mismatch) {
  const std::vector<Mismatch::Variant>& variants = mismatch.variants;
  Ranks odd;
  for (size_t i = 0; i + (mismatch.has_majority ? 1 : 0) < variants.size(); ++i)
    odd.insert(odd.end(), variants[i].ranks.begin(), variants[i].ranks.end());
  std::ranges::sort(odd);
  v1::Diagnosis diagnosis =
      mismatch.has_majority
          ? MakeDiagnosis(v1::Diagnosis::MISMATCH, reports, odd, variants.back().ranks)
          : MakeDiagnosis(v1::Diagnosis::MISMATCH, reports, {}, odd);
  const std::string collective = absl::StrCat("collective #", mismatch.number, " of ",
                                              NameGroup(mismatch.group->example->name()));
  const bool fits_message = mismatch.has_majority && variants.size() == 2;
  if (mismatch.has_majority) {
    diagnosis.set_message(absl::StrCat(NameWithHosts(reports, odd),
                                       odd.size() == 1 ? " differs" : " differ",
                                       " from the others in ", collective,
                                       fits_message ? (odd.size() == 1 ? ": it " : ": they ") : "",
                                       fits_message ? DescribeVariant(variants[0]) : ""));
  } else {
    diagnosis.set_message(absl::StrCat("the ranks made different calls for ", collective,
                                       ", and no majority shows which is right"));
  }
  for (size_t i = fits_message ? 1 : 0; i < variants.size(); ++i) {
    if (i >= kDescribedWaitsMax && i + 1 < variants.size()) continue;
    diagnosis.add_notes(
        absl::StrCat(NameRanks(variants[i].ranks), " ", DescribeVariant(variants[i])));
  }
  if (mismatch.has_majority && odd.size() == 1 && !reports[odd[0]].state().exceptions().empty() &&
      SymptomOf(reports[odd[0]]) == Exit::NONE) {
    diagnosis.add_notes(
        absl::StrCat("as for rank ", odd[0], ", ", DescribeException(reports[odd[0]])));
  }
  diagnosis.set_hint("every rank of a group must make the same calls, in the same order");
  return diagnosis;
}

v1::Diagnosis ExplainAwaited(const Reports& reports, const std::vector<Wait>& waits,
                             const Ranks& awaited) {
  Ranks waiting;
  std::ranges::set_difference(UnionOf(waits, &Wait::waiters), awaited, std::back_inserter(waiting));
  // Ranks destroy their groups before they call init_process_group again.
  const bool starts_again = std::ranges::all_of(waits, [](const Wait& wait) {
    return wait.kind == Wait::Kind::kMakingGroup && wait.group_name == "0";
  });
  const bool have_left = std::ranges::all_of(awaited, [&](uint32_t rank) {
    return reports[rank].condition() >= RankReport::EXITING ||
           (reports[rank].state().has_left() && !starts_again);
  });
  v1::Diagnosis diagnosis =
      MakeDiagnosis(have_left ? v1::Diagnosis::LEFT_EARLY : v1::Diagnosis::MISSING_RANK, reports,
                    awaited, waiting);
  const std::string others = Count(waiting.size(), "rank");
  if (!have_left) {
    DescribeCulprits(diagnosis, reports, awaited, "holds up " + others, "hold up " + others);
  } else {
    DescribeCulprits(diagnosis, reports, awaited, "left the job before the others had finished",
                     "left the job before the others had finished");
    const auto wait = std::ranges::find_if(waits, [&awaited](const Wait& each) {
      return each.kind == Wait::Kind::kCollective && each.missing == awaited;
    });
    if (awaited.size() == 1 && wait != waits.end())
      AddLastCall(diagnosis, reports, *wait, reports[awaited[0]]);
    if (reports[awaited[0]].state().exceptions().empty())
      diagnosis.set_hint("check that every rank has the same number of batches");
  }
  AddWaits(diagnosis, reports, waits, awaited);
  Ranks silent;
  std::ranges::set_difference(UnionOf(waits, &Wait::silent), awaited, std::back_inserter(silent));
  for (const std::string& activity : DescribeActivities(reports, silent))
    diagnosis.add_notes("it may not be alone: " + activity);
  return diagnosis;
}

v1::Diagnosis ExplainCycle(const Reports& reports, const std::vector<Wait>& waits,
                           const std::vector<Wait>& cycles) {
  // If more ranks are in one call than in all the others, those that they wait for are the odd
  // ones.
  const Wait& largest =
      *std::ranges::max_element(cycles, {}, [](const Wait& wait) { return wait.waiters.size(); });
  const bool has_majority = 2 * largest.waiters.size() > UnionOf(cycles, &Wait::waiters).size() &&
                            largest.waiters.size() > largest.missing.size();
  const Ranks culprits = has_majority ? largest.missing : UnionOf(cycles, &Wait::missing);
  v1::Diagnosis diagnosis =
      MakeDiagnosis(v1::Diagnosis::CYCLE, reports, culprits, UnionOf(waits, &Wait::waiters));
  const std::string names = NameWithHosts(reports, culprits);
  diagnosis.set_message(
      has_majority ? absl::StrCat(names, culprits.size() == 1 ? " is" : " are",
                                  " in another call than the others, and they wait for each other")
                   : names + " wait for each other");
  AddWaits(diagnosis, reports, cycles, {});
  diagnosis.set_hint(
      "make the calls in the same order on every rank, and pair each recv with a send");
  return diagnosis;
}

v1::Diagnosis ExplainUnseen(const Reports& reports, const std::vector<Wait>& waits,
                            const Ranks& unseen) {
  v1::Diagnosis diagnosis =
      MakeDiagnosis(v1::Diagnosis::MISSING_RANK, reports, {}, UnionOf(waits, &Wait::waiters));
  diagnosis.set_message(absl::StrCat("a call does not finish, and it is not known whether ",
                                     NameRanks(unseen), " made it"));
  AddNotes(diagnosis, DescribeActivities(reports, unseen));
  AddWaits(diagnosis, reports, waits, unseen);
  return diagnosis;
}

v1::Diagnosis ExplainAllArrived(const Reports& reports, const std::vector<Wait>& waits) {
  v1::Diagnosis diagnosis =
      MakeDiagnosis(v1::Diagnosis::ALL_ARRIVED, reports, {}, UnionOf(waits, &Wait::waiters));
  diagnosis.set_message(
      "every rank has made its part of a call that does not finish, which points at the network "
      "or a GPU");
  AddWaits(diagnosis, reports, waits, {});
  diagnosis.add_notes(
      "a very large transfer looks the same, and so do ranks that give different roots or tags, or "
      "that drop an isend without waiting for it");
  diagnosis.set_hint("`muster check` tests the links and the GPUs");
  return diagnosis;
}

v1::Diagnosis ExplainStopped(const Reports& reports, const Ranks& stopped) {
  v1::Diagnosis diagnosis = MakeDiagnosis(v1::Diagnosis::STOPPED_RANK, reports, stopped, {});
  DescribeCulprits(diagnosis, reports, stopped, "is not running", "are not running");
  return diagnosis;
}

v1::Diagnosis ExplainNotExiting(const Reports& reports, const Ranks& remaining) {
  v1::Diagnosis diagnosis = MakeDiagnosis(v1::Diagnosis::NOT_EXITING, reports, remaining, {});
  const std::string others =
      absl::StrCat(" not exited, although ", Count(reports.size() - remaining.size(), "other"),
                   reports.size() - remaining.size() == 1 ? " has" : " have");
  DescribeCulprits(diagnosis, reports, remaining, "has" + others, "have" + others);
  return diagnosis;
}

v1::Diagnosis ExplainIdle(const Reports& reports, const Ranks& idle) {
  v1::Diagnosis diagnosis =
      MakeDiagnosis(v1::Diagnosis::IDLE, reports, idle.size() == 1 ? idle : Ranks(), {});
  if (idle.size() == 1) {
    DescribeCulprits(diagnosis, reports, idle, "is doing nothing", "");
  } else {
    diagnosis.set_message("every rank is idle, and none is known to wait for another");
    AddNotes(diagnosis, DescribeActivities(reports, idle));
    const auto loading = std::ranges::find_if(
        reports, [](const RankReport& each) { return !each.loader_workers().empty(); });
    if (loading != reports.end()) {
      diagnosis.add_notes(
          absl::StrCat("as for rank ", loading->rank(), ", ", DescribeDetails(*loading).back()));
    }
  }
  if (std::ranges::any_of(reports, IsUnwatchedPyTorch) &&
      std::ranges::none_of(reports, &RankReport::has_hook)) {
    diagnosis.add_notes(
        "no rank has reported a process group; if they have one, muster's hook was lost, as it is "
        "under `python -I` or a wrapper that overwrites PYTHONPATH");
  }
  return diagnosis;
}

}  // namespace muster::watch
