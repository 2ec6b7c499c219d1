// Reads a command line as torchrun does, which CLI11 cannot: flags end at the first operand, may be
// shortened to any unambiguous prefix, and fall back on PET_ variables.
//
// The functions keep no state, and the caller owns the flags. `muster run` calls them on the main
// thread.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/parser.h"

namespace muster::cli {

struct RunFlag {
  // Whose flag it is. Only a kTorchrun flag can also be set by a PET_ variable.
  enum class Origin { kTorchrun, kTorchrunWithoutVariable, kMuster };

  // The flag's name, without the leading dashes.
  std::string name;
  // The value's name in --help. It is empty for a switch, whose `take` gets "1" if the switch is
  // on.
  std::string value_name;
  // Empty for a flag that is accepted only so that torchrun's commands keep working.
  std::string help;
  // `source` is the flag or variable that gave the value.
  std::function<absl::Status(const std::string& value, const std::string& source)> take;
  Origin origin = Origin::kTorchrun;
  char letter = 0;
};

// Calls `take` for each flag that is set, in the order of `flags`, and returns the operands. A
// repeated flag of torchrun's gets only its last value, and one of muster's gets each value.
absl::StatusOr<std::vector<std::string>> ParseLikeTorchrun(const std::vector<std::string>& words,
                                                           const std::vector<RunFlag>& flags);

// These return the flags that have help: as text for --help, and as data for shell completion.
std::string DescribeFlags(const std::vector<RunFlag>& flags);
std::vector<FlagInfo> ListFlags(const std::vector<RunFlag>& flags);

}  // namespace muster::cli
