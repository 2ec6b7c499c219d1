#include "cli/commands/completion.h"

#include <algorithm>
#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "cli/commands/commands.h"
#include "cli/print_result.h"

namespace muster::cli {
namespace {

struct Shell {
  const char* name;
  const char* script;
};

// Bash splits words at `:` and `=` too, so its script splits the line again, at spaces only.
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

// Returns whether a flag of `command` may follow `arguments`.
bool FlagMayFollow(const std::string& command, const std::vector<std::string>& arguments,
                   const std::vector<FlagInfo>& flags) {
  bool is_value = false;
  for (std::string word : arguments) {
    if (std::exchange(is_value, false)) continue;
    // The words after `--` are operands, and those after a script's name are that script's
    // arguments.
    if (word == "--" || (command == "run" && !word.starts_with("-"))) return false;
    std::replace(word.begin(), word.end(), '_', '-');
    is_value = !word.empty() && std::any_of(flags.begin(), flags.end(), [&word](const auto& flag) {
      return flag.takes_value && (word == flag.name || word == flag.short_name);
    });
  }
  return !is_value;
}

std::vector<Candidate> CandidatesAfter(const std::vector<std::string>& words, bool wants_flag,
                                       const std::vector<Candidate>& commands,
                                       const FlagsOfCommand& flags_of) {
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
    const std::vector<FlagInfo> flags = flags_of(command);
    if (FlagMayFollow(command, {words.begin() + static_cast<ptrdiff_t>(position) + 1, words.end()},
                      flags)) {
      for (const FlagInfo& flag : flags) candidates.push_back({flag.name, flag.help});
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

std::string CompleteWords(std::vector<std::string> words, const std::vector<Candidate>& commands,
                          const FlagsOfCommand& flags_of) {
  if (words.empty()) words.emplace_back();
  const std::string typed = std::move(words.back());
  words.pop_back();
  const std::vector<Candidate> candidates =
      CandidatesAfter(words, typed.starts_with("-"), commands, flags_of);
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
