// Reads a command line as torchrun does, which CLI11 cannot: flags end at the first operand, may be
// shortened to any prefix that is clear, and fall back on PET_ variables.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/parser.h"

namespace muster::cli {

struct RunFlag {
  enum class Origin { kTorchrun, kTorchrunWithoutVariable, kMuster };

  // Without the dashes.
  std::string name;
  // Empty for a switch, which is given "1" if it is on.
  std::string value_name;
  // Empty for a flag that is accepted only so that torchrun's commands keep working.
  std::string help;
  // `source` is the flag or variable that gave the value.
  std::function<absl::Status(const std::string& value, const std::string& source)> take;
  Origin origin = Origin::kTorchrun;
  char letter = 0;
};

// Gives each flag that is set its last value, in the order of `flags`, and returns the operands.
absl::StatusOr<std::vector<std::string>> ParseLikeTorchrun(const std::vector<std::string>& words,
                                                           const std::vector<RunFlag>& flags);

// These give the flags that have help: as text for --help, and as data for shell completion.
std::string DescribeFlags(const std::vector<RunFlag>& flags);
std::vector<FlagInfo> ListFlags(const std::vector<RunFlag>& flags);

}  // namespace muster::cli
