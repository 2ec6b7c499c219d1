// Reads a command line as torchrun does, which CLI11 cannot: flags end at the first operand, may be
// shortened to any unambiguous prefix, and fall back on PET_ variables.
//
// The functions keep no state, and the caller owns the flags. `muster run` calls them on the main
// thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/parser.h"

namespace muster::cli {

inline constexpr const char* kEmptyValueHint =
    "if a shell variable was meant to give it, that variable is empty";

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
  // Whether spaces around the value belong to it, as they do in a prefix for log lines.
  bool keeps_spaces = false;
  // Whether only recent releases of torchrun have it. It then leaves the prefixes that it shares to
  // the older flags.
  bool is_recent = false;
};

// A flag of the command line, under its full name and without the leading dashes.
struct TypedFlag {
  std::string name;
  // Unset for a switch.
  std::optional<std::string> value;
};

struct TypedCommand {
  // In the order in which they were typed.
  std::vector<TypedFlag> flags;
  // The script and its arguments.
  std::vector<std::string> operands;
};

// Calls `take` for each flag that is set, in the order of `flags`, without the white space around
// its value. A repeated flag of torchrun's gets only its last value, and one of muster's gets each.
absl::StatusOr<TypedCommand> ParseLikeTorchrun(const std::vector<std::string>& words,
                                               const std::vector<RunFlag>& flags);

// These return the flags that have help: as text for --help, and as data for shell completion.
std::string DescribeFlags(const std::vector<RunFlag>& flags);
std::vector<FlagInfo> ListFlags(const std::vector<RunFlag>& flags);

}  // namespace muster::cli
