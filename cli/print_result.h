// Prints a command's result on stdout, as text or, with --json, as JSON. Each function that prints
// returns an error if stdout cannot be written.
//
// The functions keep no state. Commands call them on the main thread.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cli/flags/parser.h"

namespace muster::cli {

absl::Status Print(absl::string_view text);

// With --json, prints {"NAME": value}. Bytes that are not UTF-8 become {"base64": "..."}.
// Otherwise prints nothing.
using JsonValue = std::variant<bool, int64_t, std::string, std::vector<std::string>,
                               std::map<std::string, std::string>>;
absl::Status PrintIfJson(const Invocation& invocation, const std::string& name,
                         const JsonValue& value);

// Returns `json` with its keys sorted, since Protobuf writes maps in an order that differs between
// processes.
std::string SortJson(const std::string& json);

// Prints exactly the bytes of `value`. On a terminal, however, it escapes unprintable bytes and
// ends the last line.
absl::Status PrintValue(const Invocation& invocation, const std::string& value);
// Returns whether `text` contains a newline or a carriage return.
bool HasLineBreak(absl::string_view text);
// Prints one value on each line. A value that holds a line break is escaped on a terminal.
// Elsewhere it is an error, and nothing is printed.
absl::Status PrintValues(const Invocation& invocation, const std::string& name,
                         const std::vector<std::string>& values);
absl::Status PrintNumber(const Invocation& invocation, const std::string& name, int64_t number);

}  // namespace muster::cli
