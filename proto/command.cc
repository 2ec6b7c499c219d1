#include "proto/command.h"

#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/crypto.h"
#include "base/error.h"
#include "base/limits.h"

namespace muster {

std::string FullPathIfFile(const std::string& program) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(program, error)) return program;
  const std::filesystem::path path = std::filesystem::canonical(program, error);
  return error ? program : path.string();
}

absl::StatusOr<v1::Command> DescribeCommand(const std::string& user,
                                            const std::vector<std::string>& words) {
  v1::Command command;
  std::string text = absl::StrCat(user.size(), " ", user);
  for (absl::string_view word : words) {
    const absl::string_view value = word.substr(word.rfind('=') + 1);
    uint32_t number = 0;
    const bool may_be_rank = command.numbers_size() < kCommandNumbersMax &&
                             absl::SimpleAtoi(value, &number) && number < kWorldSizeMax;
    if (may_be_rank) {
      command.add_numbers(number);
      word.remove_suffix(value.size());
    }
    absl::StrAppend(&text, may_be_rank ? "#" : "=", word.size(), " ", word);
  }
  MUSTER_ASSIGN_OR_RETURN(*command.mutable_digest(), Sha256({text}));
  return command;
}

bool CommandsMatch(const v1::Command& a, const v1::Command& b) {
  if (a.digest().empty() || b.digest().empty()) return true;
  if (a.digest() != b.digest() || a.numbers_size() != b.numbers_size()) return false;
  for (int i = 0; i < a.numbers_size(); ++i) {
    const uint32_t x = a.numbers(i);
    const uint32_t y = b.numbers(i);
    const bool ranks = a.has_rank() && b.has_rank() && x == a.rank() && y == b.rank();
    const bool local_ranks =
        a.has_local_rank() && b.has_local_rank() && x == a.local_rank() && y == b.local_rank();
    if (x != y && !ranks && !local_ranks) return false;
  }
  return true;
}

}  // namespace muster
