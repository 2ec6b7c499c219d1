#include "base/rank_set.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"

namespace muster {
namespace {

constexpr size_t kDescribedRangesMax = 500;

}  // namespace

RankSet RankSet::Span(uint32_t first, uint32_t count) {
  RankSet set;
  if (count > 0) set.AddRange(first, first + count);
  return set;
}

absl::StatusOr<RankSet> RankSet::Parse(absl::string_view text) {
  RankSet set;
  for (const absl::string_view range : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::vector<absl::string_view> ends = absl::StrSplit(range, absl::MaxSplits('-', 1));
    uint32_t first = 0;
    uint32_t last = 0;
    if (!absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last) ||
        first > last || last >= kWorldSizeMax) {
      return UsageError(absl::StrCat(Quoted(text), " is not a set of ranks"))
          .Hint(absl::StrCat("write it like 0-3,7, with ranks below ", kWorldSizeMax));
    }
    set.AddRange(first, last + 1);
  }
  return set;
}

RankSet::Iterator RankSet::FirstRangeFrom(uint32_t rank) const {
  const auto above = ranges_.upper_bound(rank);
  return above != ranges_.begin() && std::prev(above)->second > rank ? std::prev(above) : above;
}

void RankSet::AddRange(uint32_t begin, uint32_t end) {
  auto it = FirstRangeFrom(begin == 0 ? 0 : begin - 1);
  while (it != ranges_.end() && it->first <= end) {
    begin = std::min(begin, it->first);
    end = std::max(end, it->second);
    size_ -= it->second - it->first;
    it = ranges_.erase(it);
  }
  ranges_.emplace_hint(it, begin, end);
  size_ += end - begin;
}

void RankSet::RemoveRange(uint32_t begin, uint32_t end) {
  auto it = FirstRangeFrom(begin);
  while (it != ranges_.end() && it->first < end) {
    const auto [old_begin, old_end] = *it;
    it = ranges_.erase(it);
    size_ -= std::min(old_end, end) - std::max(old_begin, begin);
    if (old_begin < begin) ranges_.emplace(old_begin, begin);
    if (old_end > end) ranges_.emplace(end, old_end);
  }
}

void RankSet::Add(const RankSet& other) {
  for (const auto& [begin, end] : other.ranges_) AddRange(begin, end);
}

void RankSet::Remove(const RankSet& other) {
  for (const auto& [begin, end] : other.ranges_) RemoveRange(begin, end);
}

RankSet RankSet::Minus(const RankSet& other) const {
  RankSet rest = *this;
  rest.Remove(other);
  return rest;
}

RankSet RankSet::Intersection(const RankSet& other) const {
  const bool fewer = ranges_.size() <= other.ranges_.size();
  const RankSet& many = fewer ? other : *this;
  RankSet both;
  for (const auto& [begin, end] : (fewer ? *this : other).ranges_) {
    for (auto it = many.FirstRangeFrom(begin); it != many.ranges_.end() && it->first < end; ++it) {
      both.AddRange(std::max(begin, it->first), std::min(end, it->second));
    }
  }
  return both;
}

bool RankSet::Intersects(const RankSet& other) const {
  const bool fewer = ranges_.size() <= other.ranges_.size();
  const RankSet& many = fewer ? other : *this;
  const auto& few = (fewer ? *this : other).ranges_;
  return std::any_of(few.begin(), few.end(), [&many](const auto& range) {
    const auto it = many.FirstRangeFrom(range.first);
    return it != many.ranges_.end() && it->first < range.second;
  });
}

bool RankSet::Contains(uint32_t rank) const {
  const auto it = FirstRangeFrom(rank);
  return it != ranges_.end() && it->first <= rank;
}

std::vector<int> RankSet::ToVector() const {
  std::vector<int> ranks;
  for (const auto& [begin, end] : ranges_) {
    for (uint32_t rank = begin; rank < end; ++rank) ranks.push_back(static_cast<int>(rank));
  }
  return ranks;
}

std::string RankSet::ToString() const {
  std::string text;
  for (const auto& [begin, end] : ranges_) {
    absl::StrAppend(&text, text.empty() ? "" : ",", begin);
    if (end - begin > 1) absl::StrAppend(&text, "-", end - 1);
  }
  return text;
}

std::string RankSet::Describe(absl::string_view noun) const {
  RankSet shown;
  for (const auto& [begin, end] : ranges_) {
    if (shown.ranges_.size() == kDescribedRangesMax) break;
    shown.AddRange(begin, end);
  }
  std::string text = absl::StrCat(noun, size_ == 1 ? " " : "s ", shown.ToString());
  if (shown.size_ < size_) absl::StrAppend(&text, " and ", size_ - shown.size_, " more");
  return text;
}

}  // namespace muster
