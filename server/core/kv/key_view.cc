#include "server/core/kv/key_view.h"

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "proto/problem.h"

namespace muster::core {

bool KeyView::Hides(const KeySpace& keys, absl::string_view key) const {
  if (attempt.empty() || all_attempts) return false;
  const absl::string_view writer = keys.WriterOf(key);
  return !writer.empty() && writer != attempt;
}

v1::Problem ExplainHiddenKey(const KeySpace& keys, absl::string_view key) {
  const absl::string_view writer = keys.WriterOf(key);
  const size_t slash = writer.rfind('/');
  return MakeProblem(
      v1::Problem::CODE_UNSPECIFIED,
      absl::StrCat("key ", Quoted(key), " is from attempt ", Printable(writer.substr(slash + 1)),
                   " of run ", Printable(writer.substr(0, slash)),
                   ", so this attempt's workers do not see it"),
      {}, "to use other attempts' keys, pass --all-attempts or set MUSTER_ALL_ATTEMPTS=1");
}

}  // namespace muster::core
