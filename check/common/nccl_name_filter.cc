#include "check/common/nccl_name_filter.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster::check {

bool MatchesNcclList(absl::string_view pattern, const std::string& name) {
  const bool negated = absl::ConsumePrefix(&pattern, "^");
  const bool exact = absl::ConsumePrefix(&pattern, "=");
  for (absl::string_view part : absl::StrSplit(pattern, ',', absl::SkipEmpty())) {
    part = part.substr(0, part.find(':'));
    if (exact ? name == part : absl::StartsWith(name, part)) return !negated;
  }
  return negated;
}

}  // namespace muster::check
