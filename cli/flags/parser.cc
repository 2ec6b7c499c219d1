#include "cli/flags/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "base/time.h"
#include "cli/flags/typing_mistakes.h"
#include "cli/print_result.h"

namespace muster::cli {
namespace {

constexpr size_t kHelpColumn = 28;

// Returns whether `word` is a flag. "-" and negative numbers such as "-5" are operands.
bool LooksLikeFlag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && word[1] != '.' && (word[1] < '0' || word[1] > '9');
}

// Keys and values are data, so a carriage return in one is kept. It is seldom meant, though.
void WarnOfCarriageReturn(const std::string& word) {
  if (!word.ends_with('\r')) return;
  PrintWarning(
      UsageError("an argument ends with a carriage return, which counts as part of it")
          .Hint("if this script has Windows line endings (CRLF), convert it with `dos2unix`")
          .Text());
}

}  // namespace

absl::Status AttributeToFlag(const absl::Status& status, const std::string& source) {
  Error error(status);
  if (status.ok() || error.subject() == source) return status;
  return error.During(source);
}

Parser::Parser(Invocation& invocation, Help help)
    : invocation_(invocation), help_(std::move(help)), app_(std::make_unique<CLI::App>()) {
  // Parse() collects the operands itself, because CLI11 would split one such as "[a,b]".
  app_->allow_extras();
  app_->set_help_flag("-h,--help", "Show this help");
}

Parser::~Parser() = default;

void Parser::Switch(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag(names, target, help);
}

void Parser::Option(const std::string& names, const std::string& value_name,
                    const std::string& help, std::function<absl::Status(const std::string&)> take) {
  ExactOption(names, value_name, help, [take = std::move(take)](const std::string& value) {
    return take(std::string(absl::StripAsciiWhitespace(value)));
  });
}

void Parser::ExactOption(const std::string& names, const std::string& value_name,
                         const std::string& help,
                         std::function<absl::Status(const std::string&)> take) {
  CLI::Option* option = app_->add_option(names, CLI::callback_t(), help)
                            ->type_name(value_name)
                            ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  value_handlers_.emplace_back([option, take = std::move(take)]() -> absl::Status {
    for (const std::string& value : option->results()) {
      const absl::Status status = take(value);
      if (status.ok()) continue;
      return AttributeToFlag(status, option->get_name());
    }
    return absl::OkStatus();
  });
}

void Parser::Text(const std::string& names, const std::string& value_name,
                  std::optional<std::string>& target, const std::string& help) {
  Option(names, value_name, help, [&target](const std::string& value) {
    target = value;
    return absl::OkStatus();
  });
}

void Parser::ExactText(const std::string& names, const std::string& value_name,
                       std::optional<std::string>& target, const std::string& help) {
  ExactOption(names, value_name, help, [&target](const std::string& value) {
    WarnOfCarriageReturn(value);
    target = value;
    return absl::OkStatus();
  });
}

void Parser::Integer(const std::string& names, std::optional<int>& target, int min, int max,
                     const std::string& help) {
  Option(names, "N", help,
         [&target, min, max, name = names.substr(names.rfind(',') + 1)](const std::string& value) {
           MUSTER_ASSIGN_OR_RETURN(target, ParseInteger(value, name, min, max));
           return absl::OkStatus();
         });
}

void Parser::Duration(const std::string& names, absl::Duration& target, const std::string& help) {
  Option(names, "TIME", absl::StrCat(help, " (default: ", DescribeDuration(target), ")"),
         [&target](const std::string& value) {
           MUSTER_ASSIGN_OR_RETURN(target, ParseDuration(value));
           return absl::OkStatus();
         });
}

void Parser::Json() {
  Switch("--json", invocation_.json, "Print the result, or the error, as JSON");
}

std::string Parser::Usage() const {
  return absl::StrCat("muster ", invocation_.command, " [FLAGS]", help_.operands.empty() ? "" : " ",
                      help_.operands);
}

absl::Status Parser::UsageErrorWithHelp(std::string headline) const {
  return UsageError(std::move(headline))
      .Note("usage: " + Usage())
      .Hint(absl::StrCat(
          "`muster ", invocation_.command,
          " --help` lists the flags; put `--` before a value that starts with a dash"));
}

absl::StatusOr<std::vector<std::string>> Parser::Parse(size_t operands_min, size_t operands_max) {
  if (invocation_.listed_flags) {
    for (const CLI::Option* option : std::as_const(*app_).get_options()) {
      const std::vector<std::string>& letters = option->get_snames();
      invocation_.listed_flags->push_back(
          {"--" + option->get_lnames().front(), letters.empty() ? "" : "-" + letters.front(),
           option->get_items_expected_max() > 0, option->get_description()});
    }
    return absl::CancelledError("only the flags were wanted");
  }
  const std::vector<std::string>& all = invocation_.arguments;
  // In a script with Windows line endings, a backslash at the end of a line leaves this word, and
  // the shell drops the lines that follow.
  if (!all.empty() && all.back() == "\r") return CheckEndOfArguments(all);
  const auto separator = std::find(all.begin(), all.end(), "--");
  std::vector<std::string> reversed(std::make_reverse_iterator(separator), all.rend());
  for (std::string& word : reversed) {
    if (!absl::StartsWith(word, "--")) continue;
    if (!absl::StrContains(word, '=')) absl::StripTrailingAsciiWhitespace(&word);
    std::replace(word.begin(), std::find(word.begin(), word.end(), '='), '_', '-');
  }
  try {
    app_->parse(reversed);
  } catch (const CLI::CallForHelp&) {
    CLI::Formatter formatter;
    formatter.column_width(kHelpColumn);
    const std::string flags =
        formatter.make_group("Flags", false, std::as_const(*app_).get_options());
    std::exit(ExitCode(Print(
        absl::StrCat(help_.description, "\n\nUsage: ", Usage(), "\n", flags, "\nExamples:\n  ",
                     absl::StrReplaceAll(help_.examples, {{"\n", "\n  "}}), "\n"))));
  } catch (const CLI::ArgumentMismatch& error) {
    // CLI11 gives the flag's name only at the start of its message.
    const std::string text = error.what();
    return UsageErrorWithHelp(text.substr(0, text.find(':')) + " needs a value");
  } catch (const CLI::Error& error) {
    return UsageErrorWithHelp(error.what());
  }

  std::vector<std::string> operands = app_->remaining();
  if (const auto flag = std::find_if(operands.begin(), operands.end(), LooksLikeFlag);
      flag != operands.end()) {
    // The flag's value is left out, since it may be a secret.
    return UsageErrorWithHelp("unknown flag " + Quoted(flag->substr(0, flag->find('='))));
  }
  if (separator != all.end()) operands.insert(operands.end(), separator + 1, all.end());
  if (!operands.empty()) WarnOfCarriageReturn(operands.back());
  if (operands.size() < operands_min)
    return UsageErrorWithHelp(absl::StrCat("`", invocation_.command, "` needs ", help_.operands));
  if (operands.size() > operands_max)
    return UsageErrorWithHelp("unexpected argument " + Quoted(operands[operands_max]));
  for (const auto& take : value_handlers_) MUSTER_RETURN_IF_ERROR(take());
  return operands;
}

}  // namespace muster::cli
