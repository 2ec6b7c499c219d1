#include "cli/flags/run_flag_values.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "base/system/child_process.h"
#include "base/time.h"

namespace muster::cli {

using launcher::StreamChoice;

absl::StatusOr<StreamChoice> ParseStreams(const std::string& text) {
  StreamChoice choice;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    const size_t colon = part.find(':');
    MUSTER_ASSIGN_OR_RETURN(const int64_t streams,
                            ParseInteger(part.substr(colon + 1), "the choice of streams", 0, 3));
    if (colon == absl::string_view::npos) {
      choice.others = static_cast<int>(streams);
      continue;
    }
    MUSTER_ASSIGN_OR_RETURN(const int64_t rank, ParseInteger(part.substr(0, colon),
                                                             "the local rank", 0, kWorldSizeMax));
    choice.by_local_rank[static_cast<int>(rank)] = static_cast<int>(streams);
  }
  return choice;
}

absl::StatusOr<std::set<int>> ParseLocalRanks(const std::string& text) {
  std::set<int> ranks;
  for (const absl::string_view part : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    MUSTER_ASSIGN_OR_RETURN(const int64_t rank,
                            ParseInteger(part, "the local rank", 0, kWorldSizeMax));
    ranks.insert(static_cast<int>(rank));
  }
  return ranks;
}

absl::StatusOr<std::vector<int>> ParseSignals(const std::string& text) {
  std::vector<int> signals;
  for (const absl::string_view name :
       absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    int number = SIGSYS;
    while (number > 0 && !absl::EqualsIgnoreCase(SignalName(number), name)) --number;
    if (number == 0 || number == SIGKILL || number == SIGSTOP || number == SIGCHLD ||
        number == SIGPIPE) {
      PrintWarning(Quoted(name) + " is not a signal that can stop the job");
    } else {
      signals.push_back(number);
    }
  }
  return signals;
}

absl::StatusOr<std::string> ParseLocalRankStyle(const std::string& text) {
  const std::string style = absl::AsciiStrToLower(text);
  if (style == "dash" || style == "--local-rank") return "--local-rank";
  if (style == "underscore" || style == "--local_rank") return "--local_rank";
  if (style == "none") return "";
  return UsageError("the choices are dash, underscore and none, not " + Quoted(text));
}

absl::StatusOr<absl::Duration> ParseStallTime(const std::string& text) {
  MUSTER_ASSIGN_OR_RETURN(const absl::Duration time, ParseDuration(text));
  if (time >= absl::Seconds(1)) return time;
  return UsageError("the time must be at least 1s, not " + Quoted(text))
      .Hint("to switch watching off, use --no-watch");
}

absl::StatusOr<std::set<int>> ParseExitCodes(const std::string& text) {
  constexpr int kExitCodeMax = 255;
  std::set<int> codes;
  for (const absl::string_view part :
       absl::StrSplit(text, absl::ByAnyChar(", "), absl::SkipWhitespace())) {
    const size_t dash = part.find('-', 1);
    MUSTER_ASSIGN_OR_RETURN(const int64_t first,
                            ParseInteger(part.substr(0, dash), "an exit code", 1, kExitCodeMax));
    MUSTER_ASSIGN_OR_RETURN(
        const int64_t last,
        ParseInteger(part.substr(dash + 1), "a range's last exit code", first, kExitCodeMax));
    for (int64_t code = first; code <= last; ++code) codes.insert(static_cast<int>(code));
  }
  if (codes.empty()) return UsageError("no exit code is given");
  return codes;
}

absl::StatusOr<absl::Duration> ParseInterval(const std::string& text) {
  MUSTER_ASSIGN_OR_RETURN(const absl::Duration time, ParseDuration(text));
  if (time >= absl::Seconds(1)) return time;
  return UsageError("the time must be at least 1s, not " + Quoted(text));
}

absl::StatusOr<RendezvousConf> ParseRendezvousConf(const std::string& text) {
  RendezvousConf conf;
  for (const absl::string_view pair : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const size_t equals = pair.find('=');
    if (equals == absl::string_view::npos) return UsageError(Quoted(pair) + " is not KEY=VALUE");
    const std::string key =
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(pair.substr(0, equals)));
    const absl::string_view value = absl::StripAsciiWhitespace(pair.substr(equals + 1));
    if (key == "timeout") {
      MUSTER_ASSIGN_OR_RETURN(conf.timeout, ParseDuration(value));
    } else if (key == "join_timeout") {
      MUSTER_ASSIGN_OR_RETURN(conf.join_timeout, ParseDuration(value));
    } else if (key == "last_call_timeout") {
      MUSTER_ASSIGN_OR_RETURN(conf.last_call_timeout, ParseDuration(value));
    } else if (key == "store_type") {
      conf.is_by_file = absl::EqualsIgnoreCase(value, "file");
    } else if (bool is_host = false; key == "is_host") {
      if (!absl::SimpleAtob(value, &is_host))
        return UsageError("is_host must be 0 or 1, not " + Quoted(value));
      conf.is_host = is_host;
    }
  }
  return conf;
}

absl::Status TakePreload(const std::string& text,
                         std::optional<std::vector<std::string>>& modules) {
  bool is_auto = modules && modules->empty();
  std::vector<std::string> names = modules.value_or(std::vector<std::string>());
  for (absl::string_view name :
       absl::StrSplit(text, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
    if (absl::EqualsIgnoreCase(name, "auto")) {
      is_auto = true;
    } else if (!launcher::IsModuleName(name) || absl::EndsWith(name, ".py")) {
      return UsageError(Quoted(name) + " is not the name of a module")
          .Hint("write `auto`, or names as `import` takes them, such as torch,torch._dynamo");
    } else if (names.size() == launcher::kPreloadedModulesMax) {
      return UsageError(absl::StrCat("it names over ", names.size(), " modules"));
    } else {
      names.emplace_back(name);
    }
  }
  if (is_auto != names.empty())
    return UsageError(is_auto ? "it takes either `auto` or modules" : "it names no module");
  modules = std::move(names);
  return absl::OkStatus();
}

}  // namespace muster::cli
