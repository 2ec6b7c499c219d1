// Results, on stdout. Each returns an error if they cannot be written.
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

// With its keys in order, since Protobuf gives maps in an order that differs between processes.
std::string SortJson(const std::string& json);

// Exactly the bytes, except on a terminal, where they are made safe and end a line.
absl::Status PrintValue(const Invocation& invocation, const std::string& value);
// Whether some reader of lines would take `text` for more than one.
bool HasLineBreak(absl::string_view text);
// One per line. A value that holds a line break is escaped on a terminal. Elsewhere it is an error,
// and nothing is printed.
absl::Status PrintValues(const Invocation& invocation, const std::string& name,
                         const std::vector<std::string>& values);
absl::Status PrintNumber(const Invocation& invocation, const std::string& name, int64_t number);

}  // namespace muster::cli
