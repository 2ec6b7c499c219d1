// Helpers for reporting that nodes differ in something that should be the same on all. The caller
// owns every argument. Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "check/common/check.pb.h"

namespace muster::check {

// Groups of node ranks, keyed by the value that each group shares, such as NCCL's version.
using NodesByValue = std::map<std::string, std::vector<int>>;

// An error, and the nodes that all have it.
struct NodesWithError {
  Error error;
  std::vector<int> nodes = {};
};

// Returns an error with `headline` and a note for each group, up to a limit. The notes name the
// nodes of the smaller groups, and only count those of the largest.
Error DescribeDifference(const Report& report, std::string headline, const NodesByValue& groups);

// Handles software that cannot work unless all nodes agree. If there are several groups, this adds
// a BAD_SOFTWARE finding about the nodes outside the largest one, or about all nodes if the largest
// are tied, and removes those nodes from `eligible`.
void RequireAgreement(const NodesByValue& groups, std::string headline, std::string hint,
                      std::set<int>& eligible, Report& report);

// Returns the value that occurs most often in `values`. In a tie, the largest value wins.
template <typename Number>
Number MostCommonValue(const std::vector<Number>& values) {
  std::map<Number, int> counts;
  for (const Number& value : values) ++counts[value];
  std::pair<int, Number> best = {};
  for (const auto& [value, count] : counts) best = std::max(best, std::pair(count, value));
  return best.second;
}

}  // namespace muster::check
