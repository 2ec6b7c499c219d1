// Messages for people, on stderr. Colour is used only on a terminal, and NO_COLOR turns it off.
// Each message is one write, so those of several threads or processes do not mix.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace muster {

// Whether it is a terminal that obeys escape sequences.
bool IsScreen(int fd);

enum class Colour { kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

// `text`, coloured if it is bound for a terminal on `fd`.
std::string Paint(int fd, Colour colour, absl::string_view text);

void PrintError(const absl::Status& status);
void PrintWarning(absl::string_view text);
// Why something is taking long.
void PrintWaiting(absl::string_view text);
// What muster is doing or has chosen.
void PrintInfo(absl::string_view text);

}  // namespace muster
