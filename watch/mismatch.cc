#include "watch/mismatch.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "watch/symptom.h"

namespace muster::watch {
namespace {

// The calls that the members made for one collective.
struct Votes {
  void Add(uint32_t rank, const Call& call) {
    // A stack does not always show a tensor, so a call without one agrees with any size.
    for (Mismatch::Variant& variant : variants) {
      const Call& other = *variant.call;
      if (other.operation() != call.operation()) continue;
      if (other.has_elements() && call.has_elements() &&
          (other.elements() != call.elements() || other.type() != call.type())) {
        continue;
      }
      if (call.has_elements()) variant.call = other.has_elements() ? &other : &call;
      return variant.ranks.push_back(rank);
    }
    if (variants.size() < kVariantsMax) variants.push_back({&call, {rank}});
  }

  static constexpr size_t kVariantsMax = 16;
  std::vector<Mismatch::Variant> variants;
  bool is_awaited = false;
};

std::map<uint64_t, Votes> CountVotes(const Reports& reports, const Group& group) {
  std::map<uint64_t, Votes> by_number;
  for (const auto& [rank, state] : group.members) {
    if (state == nullptr) continue;
    for (const Call& call : state->calls()) {
      if (call.implicit()) continue;
      Votes& votes = by_number[call.number()];
      votes.Add(rank, call);
      votes.is_awaited = votes.is_awaited || (call.pending() && MayBeWaiting(reports[rank])) ||
                         &call == PresumedCall(reports[rank], *state);
    }
  }
  // A rank in backward() may have made several calls. They include the first that others are in.
  for (const auto& [rank, state] : group.members) {
    const Call* call = state != nullptr ? PresumedCall(reports[rank], *state) : nullptr;
    if (call == nullptr || !call->implicit() || by_number.empty()) continue;
    if (auto& [number, votes] = *by_number.begin(); number <= call->number())
      votes.Add(rank, *call);
  }
  return by_number;
}

// gloo aborts a rank that is sent more than it expects, which leaves no report from that rank.
Ranks FindAborted(const Reports& reports, const Group& group) {
  Ranks aborted;
  for (const auto& [rank, state] : group.members) {
    if (state == nullptr && SymptomOf(reports[rank]) == Exit::TOO_MUCH_DATA)
      aborted.push_back(rank);
  }
  return aborted;
}

Mismatch MakeMismatch(const Group& group, uint64_t number, std::vector<Mismatch::Variant> variants,
                      const Ranks& aborted) {
  const auto is_sized = [](const Mismatch::Variant& each) { return each.call->has_elements(); };
  const size_t all_others = group.members.size() - aborted.size();
  // If the survivors agree, the aborted ranks are the odd ones only if none is unaccounted for.
  const bool is_clear =
      variants.size() > 1 || (is_sized(variants[0]) && variants[0].ranks.size() == all_others);
  size_t uncounted = 0;
  // Of two sizes of one type, an aborted rank can only have had the smaller.
  if (variants.size() == 2 && std::ranges::all_of(variants, is_sized) &&
      variants[0].call->type() == variants[1].call->type() &&
      variants[0].call->elements() != variants[1].call->elements()) {
    Ranks& smallest = std::ranges::min_element(variants, {}, [](const Mismatch::Variant& each) {
                        return each.call->elements();
                      })->ranks;
    smallest.insert(smallest.end(), aborted.begin(), aborted.end());
  } else if (variants.size() > 1) {
    uncounted = aborted.size();
  } else {
    variants.push_back({nullptr, aborted});
  }
  for (Mismatch::Variant& variant : variants) std::ranges::sort(variant.ranks);
  std::ranges::stable_sort(variants, {}, [](const auto& each) { return each.ranks.size(); });
  const size_t most = variants.back().ranks.size();
  const bool has_majority = is_clear && most > variants[variants.size() - 2].ranks.size() &&
                            2 * most + uncounted >= group.members.size();
  return {&group, number, std::move(variants), has_majority};
}

std::optional<Mismatch> FindInGroup(const Reports& reports, const Group& group,
                                    bool includes_finished) {
  const std::map<uint64_t, Votes> by_number = CountVotes(reports, group);
  const Ranks aborted = FindAborted(reports, group);
  for (const auto& [number, votes] : by_number) {
    if (votes.variants.size() > 1 && (votes.is_awaited || includes_finished))
      return MakeMismatch(group, number, votes.variants, aborted);
  }
  return std::nullopt;
}

std::optional<Mismatch> FindByAbort(const Reports& reports, const Group& group) {
  const Ranks aborted = FindAborted(reports, group);
  if (aborted.empty()) return std::nullopt;
  for (const auto& [number, votes] : CountVotes(reports, group)) {
    if (votes.is_awaited) return MakeMismatch(group, number, votes.variants, aborted);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Mismatch> FindMismatch(const Reports& reports, const std::vector<Group>& groups,
                                     bool includes_finished) {
  for (const Group& group : groups) {
    if (auto mismatch = FindInGroup(reports, group, includes_finished)) return mismatch;
  }
  std::optional<Mismatch> found;
  for (const Group& group : groups) {
    std::optional<Mismatch> mismatch = FindByAbort(reports, group);
    if (!mismatch) continue;
    // The aborted rank may have been in either group's call.
    if (found) {
      found->has_majority = false;
      break;
    }
    found = std::move(mismatch);
  }
  return found;
}

}  // namespace muster::watch
