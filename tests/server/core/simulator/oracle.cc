#include "tests/server/core/simulator/oracle.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster::sim {

std::string Oracle::BeginAppend() { return absl::StrCat("w", ++words_begun_, " "); }

void Oracle::EndAppend(const std::string& word, const v1::Reply& reply) {
  if (reply.has_error()) {
    refused_words_.insert(word);
    return;
  }
  word_ends_[word] = static_cast<size_t>(reply.number());
  lower_bound_.list_bytes = std::max(lower_bound_.list_bytes, word_ends_[word]);
}

void Oracle::EndAdd(const v1::Reply& reply) {
  if (reply.has_error()) {
    --adds_begun_;
    return;
  }
  Require(sums_.insert(reply.number()).second, "two adds got the same sum, so one was lost");
  Require(reply.number() <= adds_begun_, "an add was applied twice");
  lower_bound_.count = std::max(lower_bound_.count, reply.number());
}

void Oracle::EndRead(const LowerBound& lower_bound, const v1::Reply& reply) {
  if (reply.has_error()) {
    return Require(lower_bound.list_bytes == 0 || lower_bound.count == 0,
                   "a key that was written is gone");
  }
  const std::string& list = reply.values(0);
  const int64_t count = std::stoll(reply.values(1));
  Require(list.size() >= lower_bound.list_bytes && count >= lower_bound.count,
          "an acknowledged write is lost");
  Require(count <= adds_begun_, "an add was applied twice");
  Require(list.starts_with(longest_list_) || longest_list_.starts_with(list),
          "a read saw a write that was then undone");
  std::set<std::string> seen;
  for (const absl::string_view each : absl::StrSplit(list, ' ', absl::SkipEmpty())) {
    const std::string word = absl::StrCat(each, " ");
    Require(seen.insert(word).second, "an append was applied twice");
    Require(!refused_words_.contains(word), "an append that was refused was applied");
  }
  for (const auto& [word, end] : word_ends_) {
    Require(end > list.size() || list.compare(end - word.size(), word.size(), word) == 0,
            "an acknowledged append is not where its reply said");
  }
  if (list.size() > longest_list_.size()) longest_list_ = list;
  lower_bound_ = {std::max(lower_bound_.list_bytes, list.size()),
                  std::max(lower_bound_.count, count)};
}

void Oracle::Joined(uint32_t pid, const v1::Membership& membership) {
  Require(membership.world_size() == members_ && membership.rank() < members_,
          "a roster has the wrong size");
  const auto holder =
      holders_.try_emplace({membership.run_id(), membership.attempt(), membership.rank()}, pid);
  Require(holder.second, "a rank was given out twice");
}

void Oracle::Enter(const Round& round, uint32_t node, const std::string& value) {
  rounds_[round].values[node] = value;
}

void Oracle::Leave(const Round& round, const v1::Reply& reply) {
  Entries& entries = rounds_.at(round);
  const bool released = !reply.has_error();
  Require(entries.released.value_or(released) == released,
          "a round released some and failed for others");
  entries.released = released;
  if (!released) return;
  Require(entries.values.size() == members_, "a round was released before everyone had entered");
  std::vector<std::string> expected;
  for (const auto& [node, value] : entries.values) {
    if (!value.empty()) expected.push_back(value);
  }
  Require(
      std::equal(expected.begin(), expected.end(), reply.values().begin(), reply.values().end()),
      "a round's result holds the values of another");
}

}  // namespace muster::sim
