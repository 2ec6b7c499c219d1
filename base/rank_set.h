// A set of ranks. It is stored as ranges, so its cost grows with the number of gaps and not with
// the number of ranks.
//
// A RankSet is a plain value. Threads may share one only while none of them changes it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

class RankSet {
 public:
  RankSet() = default;
  // Returns the set of `count` consecutive ranks that starts at `first`.
  static RankSet Span(uint32_t first, uint32_t count);
  static RankSet Of(uint32_t rank) { return Span(rank, 1); }
  // Parses text such as "0-3,7". Ranges may overlap and come in any order.
  static absl::StatusOr<RankSet> Parse(absl::string_view text);

  void Add(const RankSet& other);
  void Remove(const RankSet& other);
  RankSet Minus(const RankSet& other) const;
  RankSet Intersection(const RankSet& other) const;
  bool Intersects(const RankSet& other) const;
  bool Contains(uint32_t rank) const;

  bool empty() const { return size_ == 0; }
  uint32_t size() const { return size_; }
  // These return the lowest and the highest rank. The set must not be empty.
  uint32_t first() const { return ranges_.begin()->first; }
  uint32_t last() const { return ranges_.rbegin()->second - 1; }
  // Maps each range's first rank to one past its last. Adjacent ranges are always merged.
  const std::map<uint32_t, uint32_t>& ranges() const { return ranges_; }

  std::vector<int> ToVector() const;
  // Returns text such as "0-3,7", which Parse() accepts.
  std::string ToString() const;
  // Returns "rank 7" or "ranks 0-3,7", for a message. After 500 ranges it only counts the rest.
  std::string Describe(absl::string_view noun = "rank") const;

  bool operator==(const RankSet&) const = default;

 private:
  using Iterator = std::map<uint32_t, uint32_t>::const_iterator;

  void AddRange(uint32_t begin, uint32_t end);
  void RemoveRange(uint32_t begin, uint32_t end);
  // Returns the first range that holds `rank` or lies above it.
  Iterator FirstRangeFrom(uint32_t rank) const;

  std::map<uint32_t, uint32_t> ranges_;
  uint32_t size_ = 0;
};

}  // namespace muster
