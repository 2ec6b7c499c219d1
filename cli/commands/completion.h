// Shell completion. `muster completion SHELL` prints a short script, which at each Tab runs
//
//   muster complete-words check --nnodes 4 --rep
//
// and offers what that prints. Each command's parser is asked for its flags, so they cannot differ
// from those that it takes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/flags/parser.h"

namespace muster::cli {

inline constexpr const char* kCompleteCommand = "complete-words";

// Flags may come before the command, as in `muster --job llama status`. Returns the command's
// index: the size of `words` if it has yet to come, and more if a flag's value has.
size_t FindCommandWord(const std::vector<std::string>& words);

struct Candidate {
  std::string word;
  std::string summary;
};

// Returns the flags of the command that has this name.
using FlagsOfCommand = std::function<std::vector<FlagInfo>(const std::string& command)>;

// `words` follow `muster`, and the last is the one being typed. Gives a line for each way to finish
// it: the word, a tab and a summary. With none, shells offer file names.
std::string CompleteWords(std::vector<std::string> words, const std::vector<Candidate>& commands,
                          const FlagsOfCommand& flags_of);

}  // namespace muster::cli
