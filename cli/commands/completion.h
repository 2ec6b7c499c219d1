// Shell completion. `muster completion SHELL` prints a short script, which at each Tab runs
//
//   muster complete-words check --nnodes 4 --rep
//
// and offers what that prints. Each command's parser is asked for its flags, so they cannot differ
// from those that it takes. The functions keep no state, and main() calls them on the main thread.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/flags/parser.h"

namespace muster::cli {

inline constexpr const char* kCompleteCommand = "complete-words";

// Returns the index of the command in `words`, where flags may come first, as in `--job llama
// status`. Returns words.size() if there is no command yet, and more than that if the last word is
// a flag that still needs its value.
size_t FindCommandWord(const std::vector<std::string>& words);

struct Candidate {
  std::string word;
  std::string summary;
};

// Returns the flags of the command that has this name.
using FlagsOfCommand = std::function<std::vector<FlagInfo>(const std::string& command)>;

// Returns the completions of the last of `words`, which are the words typed after `muster`. Each is
// a line with the word, a tab and a summary. If there is none, shells offer file names.
std::string CompleteWords(std::vector<std::string> words, const std::vector<Candidate>& commands,
                          const FlagsOfCommand& flags_of);

}  // namespace muster::cli
