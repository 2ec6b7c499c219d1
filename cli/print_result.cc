#include "cli/print_result.h"

#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/message_text.h"

namespace muster::cli {
namespace {

nlohmann::json Encode(const std::string& bytes) {
  if (IsUtf8(bytes)) return bytes;
  return {{"base64", absl::Base64Escape(bytes)}};
}

nlohmann::json Encode(const std::vector<std::string>& values) {
  nlohmann::json array = nlohmann::json::array();
  for (const std::string& value : values) array.push_back(Encode(value));
  return array;
}

template <typename Scalar>
nlohmann::json Encode(const Scalar& scalar) {
  return scalar;
}

}  // namespace

absl::Status Print(absl::string_view text) {
  if (WriteAll(STDOUT_FILENO, text)) return absl::OkStatus();
  return Failure("cannot write the result: " + ErrnoText(errno));
}

absl::Status PrintIfJson(const Invocation& invocation, const std::string& name,
                         const JsonValue& value) {
  if (!invocation.json) return absl::OkStatus();
  nlohmann::json object;
  object[name] = std::visit([](const auto& specific) { return Encode(specific); }, value);
  return Print(object.dump() + "\n");
}

std::string SortJson(const std::string& json) {
  return nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false).dump();
}

absl::Status PrintValue(const Invocation& invocation, const std::string& value) {
  if (invocation.json) return PrintIfJson(invocation, "value", value);
  if (isatty(STDOUT_FILENO) == 0) return Print(value);
  return PrintValues(invocation, "", absl::StrSplit(absl::StripSuffix(value, "\n"), '\n'));
}

bool HasLineBreak(absl::string_view text) { return text.find_first_of("\n\r") != text.npos; }

absl::Status PrintValues(const Invocation& invocation, const std::string& name,
                         const std::vector<std::string>& values) {
  if (invocation.json) return PrintIfJson(invocation, name, values);
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  std::string text;
  for (const std::string& value : values) {
    if (!terminal && HasLineBreak(value)) {
      return UsageError(absl::StrCat("the ", name, " cannot be printed one per line: ",
                                     Quoted(value), " holds a line break"))
          .Hint("pass --json");
    }
    absl::StrAppend(&text, terminal ? Printable(value) : value, "\n");
  }
  return Print(text);
}

absl::Status PrintNumber(const Invocation& invocation, const std::string& name, int64_t number) {
  return invocation.json ? PrintIfJson(invocation, name, number)
                         : Print(absl::StrCat(number, "\n"));
}

}  // namespace muster::cli
