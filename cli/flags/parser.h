// Parses one subcommand's arguments. It wraps CLI11, so that only one file has to compile that
// library.
//
//   Parser parser(invocation, {"KEY", "Waits for a key and prints it.", "muster get ready"});
//   parser.Duration("--timeout", timeout, "How long to wait");
//   MUSTER_ASSIGN_OR_RETURN(const auto operands, parser.Parse(1, 1));
//
// Long flags may be spelt with underscores, and the last of a repeated flag wins. Each command
// keeps its Parser on the stack, and uses it on the main thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace CLI {
class App;
}

namespace muster::cli {

// One flag of a command, for shell completion.
struct FlagInfo {
  // Such as "--size".
  std::string name;
  // Such as "-e". Empty if the flag has no short form.
  std::string short_name;
  bool takes_value = false;
  std::string help;
};

struct Invocation {
  std::string command;
  std::vector<std::string> arguments;
  // Set by --json, so that main() can give errors in that form too.
  bool json = false;
  // If the caller sets this, the command only lists its flags here. It does no work and prints
  // nothing, and its result means nothing.
  std::optional<std::vector<FlagInfo>> listed_flags;
};

// Returns `status` with the name of the flag or variable `source` before its headline, unless the
// error says through Error::About() that it names `source` already.
absl::Status AttributeToFlag(const absl::Status& status, const std::string& source);

struct Help {
  // What follows the flags in the usage line.
  std::string operands;
  std::string description;
  // One command per line.
  std::string examples;
};

class Parser {
 public:
  static constexpr size_t kUnlimited = SIZE_MAX;

  Parser(Invocation& invocation, Help help);
  ~Parser();

  // Each of the following declares a flag. `names` are separated by commas, as in "-e,--size".
  // Targets must outlive Parse(), and keep their value if the flag is not given.
  void Switch(const std::string& names, bool& target, const std::string& help);
  // `take` is called with each value given. An error that it returns is reported with this flag's
  // name.
  void Option(const std::string& names, const std::string& value_name, const std::string& help,
              std::function<absl::Status(const std::string&)> take);
  void Text(const std::string& names, const std::string& value_name,
            std::optional<std::string>& target, const std::string& help);
  // Every other flag drops the white space around its value, such as the carriage return that ends
  // a line of a script from Windows. This one is for data, and keeps it.
  void ExactText(const std::string& names, const std::string& value_name,
                 std::optional<std::string>& target, const std::string& help);
  void Integer(const std::string& names, std::optional<int>& target, int min, int max,
               const std::string& help);
  void Duration(const std::string& names, absl::Duration& target, const std::string& help);
  void Json();

  // Returns the operands. For --help it prints the help and exits. If the invocation only asks for
  // the flags, it lists them and fails, so that the command returns at once.
  absl::StatusOr<std::vector<std::string>> Parse(size_t operands_min, size_t operands_max);

 private:
  void ExactOption(const std::string& names, const std::string& value_name, const std::string& help,
                   std::function<absl::Status(const std::string&)> take);
  std::string Usage() const;
  absl::Status UsageErrorWithHelp(std::string headline) const;

  Invocation& invocation_;
  const Help help_;
  std::unique_ptr<CLI::App> app_;
  // These store the flags' values. They run after parsing, in the order in which the flags were
  // declared.
  std::vector<std::function<absl::Status()>> value_handlers_;
};

}  // namespace muster::cli
