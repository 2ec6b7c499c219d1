#include "server/core/collectives/recent_timeouts.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"

namespace muster::core {

void RecentTimeouts::Add(const RankSet& ranks, std::shared_ptr<const std::string> title,
                         absl::Time now) {
  by_first_rank_[ranks.first()] = {ranks, std::move(title), now};
  latest_ = now;
}

void RecentTimeouts::Remove(const RankSet& ranks, absl::Time now) {
  if (now - latest_ > kClientMemory) return Clear();
  for (const auto& [begin, end] : ranks.ranges()) {
    by_first_rank_.erase(by_first_rank_.lower_bound(begin), by_first_rank_.lower_bound(end));
  }
}

std::string RecentTimeouts::Describe(const RankSet& ranks, absl::string_view except,
                                     absl::Time now) const {
  if (by_first_rank_.empty()) return "";
  RankSet found;
  const Timeout* first = nullptr;
  bool have_one_title = true;
  for (const auto& [begin, end] : ranks.ranges()) {
    for (auto it = by_first_rank_.lower_bound(begin); it != by_first_rank_.end() && it->first < end;
         ++it) {
      const Timeout& timeout = it->second;
      if (now - timeout.time > kClientMemory || *timeout.title == except) continue;
      if (first == nullptr) first = &timeout;
      have_one_title = have_one_title && *timeout.title == *first->title;
      found.Add(timeout.ranks);
    }
  }
  if (first == nullptr) return "";
  return absl::StrCat(
      found.Describe(), " timed out earlier",
      have_one_title ? "" : " at several collectives, such as " + first->ranks.Describe(), " at ",
      *first->title);
}

}  // namespace muster::core
