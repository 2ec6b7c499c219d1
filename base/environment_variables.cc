#include "base/environment_variables.h"

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/message_text.h"

namespace muster {
namespace {

std::optional<std::string> TrimmedValue(absl::string_view value) {
  value = absl::StripAsciiWhitespace(absl::StripPrefix(value, kByteOrderMark));
  if (value.empty()) return std::nullopt;
  return std::string(value);
}

}  // namespace

Variables Variables::OfThisProcess() {
  std::map<std::string, std::string> values;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    // If a name occurs twice, the first counts, as it does for getenv().
    values.insert(variable);
  }
  return Variables(std::move(values));
}

std::optional<std::string> Variables::Get(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : TrimmedValue(found->second);
}

std::optional<std::string> Env(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : TrimmedValue(value);
}

}  // namespace muster
