#include "cli/flags/typing_mistakes.h"

#include <optional>

#include "absl/strings/match.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster::cli {
namespace {

struct TypingMistake {
  std::string cause;
  std::string remedy;
};

std::optional<TypingMistake> FindTypingMistake(const std::string& word) {
  if (word.ends_with('\r')) {
    return TypingMistake{
        Quoted(word) +
            " ends in a carriage return, so the job script has Windows line endings (CRLF)",
        "convert the job script, for example with `sed -i 's/\\r$//' FILE`"};
  }
  if (word == " " || word == "\t" || word.starts_with(" --")) {
    return TypingMistake{
        Quoted(word) + " starts with a space, as when one follows a backslash",
        "a backslash that continues a command must be the last character on its line"};
  }
  if (word.starts_with("\u2013") || word.starts_with("\u2014") || word.starts_with("\u2212")) {
    return TypingMistake{Quoted(word) + " starts with a typographic dash",
                         "type the flag again with two hyphens; formatted pages replace those"};
  }
  if (absl::StrContains(word, "\u00a0")) {
    return TypingMistake{Quoted(word) + " holds a no-break space, which does not separate words",
                         "type the spaces again; formatted pages replace them"};
  }
  return std::nullopt;
}

}  // namespace

absl::Status ExplainTypingMistake(const absl::Status& status,
                                  const std::vector<std::string>& words) {
  if (!absl::IsInvalidArgument(status)) return status;
  for (const std::string& word : words) {
    // Only a word that the error shows is quoted, since a script's arguments may hold secrets.
    const std::string shown = Quoted(word.substr(0, word.find('=')));
    const bool is_involved = absl::StrContains(status.message(), Quoted(word)) ||
                             absl::StrContains(status.message(), shown) || word.size() == 1;
    if (const auto mistake = FindTypingMistake(word); mistake && is_involved)
      return Error(status).Note(mistake->cause).Hint(mistake->remedy);
  }
  return status;
}

absl::Status CheckEndOfArguments(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return absl::OkStatus();
  const std::string& last = arguments.back();
  // ExplainTypingMistake() adds the cause.
  if (last == "\r")
    return UsageError(
        "the last argument is a lone carriage return, so the command may be cut short");
  if (last.ends_with('\r')) {
    PrintWarning(
        "the script's last argument ends in a carriage return, which it is passed too; the job "
        "script seems to have Windows line endings (CRLF)");
  } else if (last == " " || last == "\t") {
    PrintWarning(
        "the script's last argument is a space; if a space follows a backslash, the command ends "
        "there and the script misses the rest of its arguments");
  }
  return absl::OkStatus();
}

}  // namespace muster::cli
