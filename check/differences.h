// Describes how nodes differ in something that should be alike. Pure.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "check/common/check.pb.h"

namespace muster::check {

using NodesByValue = std::map<std::string, std::vector<int>>;

// `headline`, with notes that name the odd nodes out and only count the rest.
Error DescribeDifference(const Report& report, std::string headline, const NodesByValue& groups);

// For software that cannot work unless all nodes agree. It adds a finding on the nodes outside the
// largest group, or on all if none is largest, and removes them from `fit`.
void RequireAgreement(const NodesByValue& groups, std::string headline, std::string hint,
                      std::set<int>& fit, Report& report);

// The value that most of `values` have. Of several such, the largest.
template <typename Number>
Number UsualValue(const std::vector<Number>& values) {
  std::map<Number, int> counts;
  for (const Number& value : values) ++counts[value];
  std::pair<int, Number> best = {};
  for (const auto& [value, count] : counts) best = std::max(best, std::pair(count, value));
  return best.second;
}

}  // namespace muster::check
