// Shell completion. `muster completion SHELL` prints a short script, which at each Tab runs
//
//   muster complete-words check --nnodes 4 --rep
//
// and offers what that prints. Flags are read from each command's --help, so the two cannot differ.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::cli {

inline constexpr const char* kCompleteCommand = "complete-words";

// Flags may come before the command, as in `muster --job llama status`. Returns the command's
// index: the size of `words` if it has yet to come, and more if a flag's value has.
size_t FindCommandWord(const std::vector<std::string>& words);

struct Candidate {
  std::string word;
  std::string summary;
};

// `words` follow `muster`, and the last is the one being typed. Gives a line for each way to finish
// it: the word, a tab and a summary. With none, shells offer file names.
absl::StatusOr<std::string> CompleteWords(std::vector<std::string> words,
                                          const std::vector<Candidate>& commands);

}  // namespace muster::cli
