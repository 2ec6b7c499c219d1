#include "cli/completion.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/system/child.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace muster::cli {
namespace {

struct Shell {
  const char* name;
  const char* script;
};

// Bash splits words at `:` and `=`, so the line is split again here.
constexpr auto kShells = std::to_array<Shell>({
    {"bash", R"sh(_muster() {
  local line=${COMP_LINE:0:COMP_POINT} words
  read -r -a words <<<"$line"
  [[ $line != *[[:space:]] ]] || words+=("")
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" complete-words "${words[@]:1}" 2>/dev/null)
  COMPREPLY=("${COMPREPLY[@]%%$'\t'*}")
}
complete -o default -F _muster muster
)sh"},
    {"zsh", R"sh(#compdef muster
_muster() {
  local -a found
  found=(${(f)"$(${~words[1]} complete-words "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  found=("${(@)found/$'\t'/:}")
  if (($#found)); then _describe muster found; else _files; fi
}
if [[ $funcstack[1] == _muster ]]; then _muster; else compdef _muster muster; fi
)sh"},
    {"fish", R"sh(function __muster_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] complete-words $words[2..] "$current" 2>/dev/null
end
complete -c muster -f -n '__muster_complete | string length -q' -a '(__muster_complete)'
)sh"},
});

// The flags that may come before the command and take a value.
constexpr auto kLeadingOptions = std::to_array<absl::string_view>(
    {"--addr", "--job", "--timeout", "--token-file", "--tls-ca", "--tls-cert", "--tls-key"});

constexpr size_t kHelpBytesMax = size_t{1} << 20;
// A line of help that is indented further carries on the one before.
constexpr size_t kFlagIndentMax = 16;

struct ListedFlag : Candidate {
  // As in "-n", or empty.
  std::string letter;
  bool takes_value = false;
};

// In another process, since a command exits once it has printed its help.
absl::StatusOr<std::string> HelpOf(const std::string& command) {
  MUSTER_ASSIGN_OR_RETURN(Pipe pipe, Pipe::Open());
  MUSTER_ASSIGN_OR_RETURN(const Child child, Child::Start({{OwnExecutable(), command, "--help"},
                                                           {},
                                                           {{STDOUT_FILENO, pipe.write.get()}}}));
  pipe.write.Close();
  return ReadAll(pipe.read.get(), "the help", kHelpBytesMax);
}

// Reads lines such as "  -e,--size BYTES    The buffer".
std::vector<ListedFlag> FlagsIn(absl::string_view help) {
  help.remove_prefix(std::min(help.find("\nFlags:\n"), help.size()));
  help = help.substr(0, help.find("\nExamples:\n"));
  std::vector<ListedFlag> flags;
  for (const absl::string_view line : absl::StrSplit(help, '\n', absl::SkipWhitespace())) {
    const size_t indent = line.find_first_not_of(' ');
    absl::string_view summary = line;
    if (const size_t dashes = line.find("--"); indent <= kFlagIndentMax && dashes != line.npos) {
      // The names, the value's name or nothing, and the summary.
      std::vector<absl::string_view> parts =
          absl::StrSplit(line.substr(dashes), absl::MaxSplits(' ', 2));
      parts.resize(3);
      ListedFlag& flag = flags.emplace_back();
      flag.word = std::string(parts[0].substr(0, parts[0].find(',')));
      if (dashes != indent) flag.letter = std::string(line.substr(indent, 2));
      flag.takes_value = !parts[1].empty();
      summary = parts[2];
    }
    if (flags.empty()) continue;
    std::string& whole = flags.back().summary;
    absl::StrAppend(&whole, whole.empty() ? "" : " ", absl::StripAsciiWhitespace(summary));
  }
  return flags;
}

// Whether a flag of `command` may follow `arguments`.
bool FlagMayFollow(const std::string& command, const std::vector<std::string>& arguments,
                   const std::vector<ListedFlag>& flags) {
  bool is_value = false;
  for (std::string word : arguments) {
    if (std::exchange(is_value, false)) continue;
    // What follows the script's name is the script's.
    if (word == "--" || (command == "run" && !word.starts_with("-"))) return false;
    std::replace(word.begin(), word.end(), '_', '-');
    is_value = !word.empty() && std::any_of(flags.begin(), flags.end(), [&word](const auto& flag) {
      return flag.takes_value && (word == flag.word || word == flag.letter);
    });
  }
  return !is_value;
}

absl::StatusOr<std::vector<Candidate>> CandidatesAfter(const std::vector<std::string>& words,
                                                       bool wants_flag,
                                                       const std::vector<Candidate>& commands) {
  std::vector<Candidate> candidates;
  const size_t position = FindCommandWord(words);
  if (position > words.size()) return candidates;
  if (position == words.size()) {
    if (!wants_flag) return commands;
    return std::vector<Candidate>{{"--help", "List the commands"},
                                  {"--version", "Print the version"}};
  }
  const std::string& command = words[position];
  if (std::none_of(commands.begin(), commands.end(),
                   [&command](const Candidate& known) { return known.word == command; })) {
    return candidates;
  }
  if (wants_flag) {
    MUSTER_ASSIGN_OR_RETURN(const std::string help, HelpOf(command));
    const std::vector<ListedFlag> flags = FlagsIn(help);
    if (FlagMayFollow(command, {words.begin() + static_cast<ptrdiff_t>(position) + 1, words.end()},
                      flags)) {
      candidates.assign(flags.begin(), flags.end());
    }
  } else if (command == "completion" && position + 1 == words.size()) {
    for (const Shell& shell : kShells) candidates.push_back({shell.name, "shell"});
  }
  return candidates;
}

}  // namespace

size_t FindCommandWord(const std::vector<std::string>& words) {
  size_t index = 0;
  while (index < words.size() && words[index].starts_with("-")) {
    index += absl::c_linear_search(kLeadingOptions, words[index]) ? 2 : 1;
  }
  return index;
}

absl::StatusOr<std::string> CompleteWords(std::vector<std::string> words,
                                          const std::vector<Candidate>& commands) {
  if (words.empty()) words.emplace_back();
  const std::string typed = std::move(words.back());
  words.pop_back();
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Candidate> candidates,
                          CandidatesAfter(words, typed.starts_with("-"), commands));
  std::string lines;
  for (const auto& [word, summary] : candidates) {
    if (word.starts_with(typed)) absl::StrAppend(&lines, word, "\t", summary, "\n");
  }
  return lines;
}

absl::Status Completion(Invocation& invocation) {
  Parser parser(invocation, {"SHELL",
                             "Prints the script that completes commands and flags in bash, zsh or "
                             "fish.",
                             "source <(muster completion bash)   # in ~/.bashrc\n"
                             "source <(muster completion zsh)    # in ~/.zshrc, after compinit\n"
                             "muster completion fish > ~/.config/fish/completions/muster.fish"});
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> operands, parser.Parse(1, 1));
  for (const Shell& shell : kShells) {
    if (operands[0] == shell.name) return Print(shell.script);
  }
  return UsageError("there is no completion for the shell " + Quoted(operands[0]))
      .Hint("the choices are bash, zsh and fish");
}

}  // namespace muster::cli
