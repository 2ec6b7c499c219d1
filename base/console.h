// Prints messages for the user on stderr. Colour is used only on a terminal, and NO_COLOR turns it
// off.
//
// Any thread may call these functions. Each message is one write, so that the messages of several
// threads or processes do not mix.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace muster {

// Returns whether `fd` is a terminal that obeys ANSI escape sequences.
bool IsScreen(int fd);

enum class Colour { kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

// Returns `text` with the escape sequences for `colour`, or unchanged if `fd` should get no colour.
std::string Paint(int fd, Colour colour, absl::string_view text);

// Hands each message to `sink` instead of writing it, or writes it again if `sink` is null. The
// sink is called with a lock held, so it must not block or print.
void SetConsoleSink(std::function<void(std::string message)> sink);

// Hands each message to `relay`, whatever sink is set, so that another process can print it. The
// label is such as "warning:", or empty for a report. The relay is called with a lock held too.
void SetConsoleRelay(std::function<void(absl::string_view label, absl::string_view text)> relay);

// These two print a message after the label "error:" or "warning:".
void PrintError(const absl::Status& status);
void PrintWarning(absl::string_view text);
// Prints why something is taking long, after the label "waiting:".
void PrintWaiting(absl::string_view text);
// Prints what muster is doing or has chosen, after the label "muster:".
void PrintInfo(absl::string_view text);
// Prints a report of several lines, without a label.
void PrintReport(absl::string_view text);

}  // namespace muster
