#include "cli/flags/torchrun_parser.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/parse_integer.h"

namespace muster::cli {
namespace {

absl::StatusOr<const RunFlag*> MatchFlag(const std::string& typed,
                                         const std::vector<RunFlag>& flags) {
  const bool is_long = typed.starts_with("--");
  const std::string name = absl::StrReplaceAll(typed.substr(2), {{"_", "-"}});
  for (const RunFlag& flag : flags) {
    if (is_long ? flag.name == name : flag.letter == typed[1]) return &flag;
  }
  // Prefixes are matched against torchrun's flags first, so that muster's own flags never make a
  // prefix ambiguous that torchrun accepts.
  for (const bool ours : {false, true}) {
    std::vector<std::string> names;
    const RunFlag* match = nullptr;
    for (const RunFlag& flag : flags) {
      if (!is_long || (flag.origin == RunFlag::Origin::kMuster) != ours ||
          !flag.name.starts_with(name))
        continue;
      // `--allo` means `--allow`, although `--allow-uneven` starts with it too.
      if (ours && match != nullptr && flag.name.starts_with(match->name)) continue;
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
  return AttributeToFlag(flag.take(value, source), source);
}

absl::Status ApplyVariable(const RunFlag& flag) {
  const std::string variable =
      "PET_" + absl::AsciiStrToUpper(absl::StrReplaceAll(flag.name, {{"-", "_"}}));
  const std::optional<std::string> value = Env(variable.c_str());
  if (!value || flag.origin != RunFlag::Origin::kTorchrun) return absl::OkStatus();
  if (!flag.value_name.empty()) return ApplyValue(flag, *value, variable);
  MUSTER_ASSIGN_OR_RETURN(const int64_t on, ParseInteger(*value, variable, INT64_MIN, INT64_MAX));
  return on != 0 ? ApplyValue(flag, "1", variable) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseLikeTorchrun(const std::vector<std::string>& words,
                                                           const std::vector<RunFlag>& flags) {
  std::map<const RunFlag*, std::vector<std::string>> given;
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
        return UsageError(absl::StrCat("--", flag->name, " needs a value"))
            .Hint("if a shell variable was meant to give it, that variable is empty");
      }
      value = *word;
    }
    // torchrun keeps only the last value of a repeated flag. Those of muster's own flags, such as
    // --allow, accumulate.
    if (flag->origin != RunFlag::Origin::kMuster) given[flag].clear();
    given[flag].push_back(std::move(value));
  }
  if (word != words.end() && *word == "--") ++word;

  for (const RunFlag& flag : flags) {
    if (!given.contains(&flag)) MUSTER_RETURN_IF_ERROR(ApplyVariable(flag));
    for (const std::string& value : given[&flag])
      MUSTER_RETURN_IF_ERROR(ApplyValue(flag, value, "--" + flag.name));
  }
  return std::vector<std::string>(word, words.end());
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
