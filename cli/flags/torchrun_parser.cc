#include "cli/flags/torchrun_parser.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/parse_integer.h"

namespace muster::cli {
namespace {

absl::StatusOr<const RunFlag*> MatchFlag(const std::string& typed,
                                         const std::vector<RunFlag>& flags) {
  const bool is_long = typed.starts_with("--");
  const std::string name =
      absl::AsciiStrToLower(absl::StrReplaceAll(typed.substr(2), {{"_", "-"}}));
  for (const RunFlag& flag : flags) {
    if (is_long ? flag.name == name : flag.letter == typed[1]) return &flag;
  }
  // A prefix is matched against the oldest flags first, so that neither a recent flag nor one of
  // muster's makes a prefix ambiguous that some release of torchrun accepts.
  enum Age { kOld, kRecent, kOurs };
  const auto age_of = [](const RunFlag& flag) {
    return flag.origin == RunFlag::Origin::kMuster ? kOurs : flag.is_recent ? kRecent : kOld;
  };
  for (const Age age : {kOld, kRecent, kOurs}) {
    std::vector<std::string> names;
    const RunFlag* match = nullptr;
    for (const RunFlag& flag : flags) {
      if (!is_long || age_of(flag) != age || !flag.name.starts_with(name)) continue;
      // `--allo` means `--allow`, although `--allow-uneven` starts with it too.
      if (age == kOurs && match != nullptr && flag.name.starts_with(match->name)) continue;
      match = &flag;
      names.push_back("--" + flag.name);
    }
    if (names.size() == 1) return match;
    if (!names.empty())
      return UsageError(absl::StrCat(Quoted(typed), " could be ", absl::StrJoin(names, " or ")));
  }
  return UsageError("unknown flag " + Quoted(typed))
      .Hint("`muster run --help` lists the flags; the script's own go after its name");
}

absl::Status ApplyValue(const RunFlag& flag, const std::string& value, const std::string& source) {
  const std::string trimmed(flag.keeps_spaces ? absl::StripSuffix(value, "\r")
                                              : absl::StripAsciiWhitespace(value));
  const absl::Status taken = AttributeToFlag(flag.take(trimmed, source), source);
  if (taken.ok() || !trimmed.empty()) return taken;
  return Error(taken).Hint(kEmptyValueHint);
}

absl::Status ApplyVariable(const RunFlag& flag) {
  const std::string variable =
      "PET_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.name, {{"-", "_"}}));
  const std::optional<std::string> value = Env(variable.c_str());
  if (!value || flag.origin != RunFlag::Origin::kTorchrun) return absl::OkStatus();
  if (flag.keeps_spaces) return ApplyValue(flag, std::getenv(variable.c_str()), variable);
  if (!flag.value_name.empty()) return ApplyValue(flag, *value, variable);
  MUSTER_ASSIGN_OR_RETURN(const int64_t on, ParseInteger(*value, variable, INT64_MIN, INT64_MAX));
  return on != 0 ? ApplyValue(flag, "1", variable) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<TypedCommand> ParseLikeTorchrun(const std::vector<std::string>& words,
                                               const std::vector<RunFlag>& flags) {
  std::map<const RunFlag*, std::vector<std::string>> given;
  TypedCommand command;
  auto word = words.begin();
  for (; word != words.end() && word->size() > 1 && word->starts_with('-') && *word != "--";
       ++word) {
    const size_t name_end = word->starts_with("--") ? std::min(word->find('='), word->size()) : 2;
    MUSTER_ASSIGN_OR_RETURN(const RunFlag* flag, MatchFlag(word->substr(0, name_end), flags));
    std::string value = "1";
    if (name_end < word->size()) {
      if (flag->value_name.empty())
        return UsageError(absl::StrCat("--", flag->name, " takes no value"));
      value = word->substr(name_end + ((*word)[name_end] == '=' ? 1 : 0));
    } else if (!flag->value_name.empty()) {
      if (++word == words.end() || word->starts_with("--")) {
        return UsageError(absl::StrCat("--", flag->name, " needs a value")).Hint(kEmptyValueHint);
      }
      value = *word;
    }
    command.flags.push_back(
        {flag->name, flag->value_name.empty() ? std::nullopt : std::optional(value)});
    // torchrun keeps only the last value of a repeated flag. Those of muster's own flags, such as
    // --allow, accumulate.
    if (flag->origin != RunFlag::Origin::kMuster) given[flag].clear();
    given[flag].push_back(std::move(value));
  }
  // torchrun drops one `--`, which may stand just before the script or just after it.
  command.operands.assign(word, words.end());
  std::vector<std::string>& operands = command.operands;
  const auto end = operands.begin() + std::min<ptrdiff_t>(std::ssize(operands), 2);
  if (const auto dashes = std::find(operands.begin(), end, "--"); dashes != end)
    operands.erase(dashes);

  for (const RunFlag& flag : flags) {
    if (!given.contains(&flag)) MUSTER_RETURN_IF_ERROR(ApplyVariable(flag));
    for (const std::string& value : given[&flag])
      MUSTER_RETURN_IF_ERROR(ApplyValue(flag, value, "--" + flag.name));
  }
  return command;
}

std::string DescribeFlags(const std::vector<RunFlag>& flags) {
  std::string text;
  for (const RunFlag& flag : flags) {
    if (flag.help.empty()) continue;
    const std::string letter = flag.letter != 0 ? std::string{'-', flag.letter, ','} : "";
    absl::StrAppendFormat(&text, "  %-30s %s\n",
                          absl::StrCat(letter, "--", flag.name, " ", flag.value_name), flag.help);
  }
  return text;
}

std::vector<FlagInfo> ListFlags(const std::vector<RunFlag>& flags) {
  std::vector<FlagInfo> listed;
  for (const RunFlag& flag : flags) {
    if (flag.help.empty()) continue;
    listed.push_back({"--" + flag.name, flag.letter != 0 ? std::string{'-', flag.letter} : "",
                      !flag.value_name.empty(), flag.help});
  }
  return listed;
}

}  // namespace muster::cli
