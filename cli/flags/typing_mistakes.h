// Names the mistakes in a command line that cannot be seen on the screen: Windows line endings in a
// job script, a space after a backslash, and characters that were pasted from a formatted page.
//
// The functions keep no state. Commands call them on the main thread.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace muster::cli {

// Returns `status`, to which it adds the cause and the remedy if it is a usage error and `words`
// show such a mistake.
absl::Status ExplainTypingMistake(const absl::Status& status,
                                  const std::vector<std::string>& words);

// Looks at the end of a script's arguments, where a broken line leaves its trace. The arguments are
// never changed. This fails if the command was cut short by a Windows line ending, and warns where
// the last argument might be meant as it is.
absl::Status CheckEndOfArguments(const std::vector<std::string>& arguments);

}  // namespace muster::cli
