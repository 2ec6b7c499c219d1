#include "check/plan/node_differences.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "check/common/findings.h"
#include "check/common/formatting.h"

namespace muster::check {
namespace {

constexpr size_t kOddValuesMax = 6;

// Returns the group that is larger than every other, or end() if there is a tie.
NodesByValue::const_iterator LargestGroup(const NodesByValue& groups) {
  const auto largest = std::max_element(
      groups.begin(), groups.end(),
      [](const auto& a, const auto& b) { return a.second.size() < b.second.size(); });
  const auto as_large = std::count_if(groups.begin(), groups.end(), [largest](const auto& group) {
    return group.second.size() == largest->second.size();
  });
  return as_large == 1 ? largest : groups.end();
}

}  // namespace

Error DescribeDifference(const Report& report, std::string headline, const NodesByValue& groups) {
  Error error = Failure(std::move(headline));
  const auto usual = LargestGroup(groups);
  for (auto it = groups.begin(); it != groups.end() && error.notes().size() < kOddValuesMax; ++it) {
    if (it != usual) error.Note(absl::StrCat(NameNodes(report, it->second), ": ", it->first));
  }
  if (usual != groups.end())
    error.Note(absl::StrCat(Count(usual->second.size(), "other node"), ": ", usual->first));
  return error;
}

void RequireAgreement(const NodesByValue& groups, std::string headline, std::string hint,
                      std::set<int>& eligible, Report& report) {
  if (groups.size() < 2) return;
  const auto usual = LargestGroup(groups);
  std::vector<int> odd;
  for (auto it = groups.begin(); it != groups.end(); ++it) {
    if (it != usual) odd.insert(odd.end(), it->second.begin(), it->second.end());
  }
  AddFinding(report, BAD_SOFTWARE, odd,
             DescribeDifference(report, std::move(headline), groups).Hint(std::move(hint)));
  for (const int node : odd) eligible.erase(node);
}

}  // namespace muster::check
