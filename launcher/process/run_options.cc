#include "launcher/process/run_options.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace muster::launcher {

bool IsModuleName(absl::string_view name) {
  constexpr size_t kNameBytesMax = 512;
  const auto is_word = [](absl::string_view word) {
    return !word.empty() && std::ranges::all_of(word, [](char each) {
      return absl::ascii_isalnum(static_cast<unsigned char>(each)) || each == '_';
    });
  };
  const std::vector<absl::string_view> words = absl::StrSplit(name, '.');
  return name.size() <= kNameBytesMax && std::ranges::all_of(words, is_word);
}

}  // namespace muster::launcher
