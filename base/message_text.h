// Escapes, quotes and pluralises text for messages, so that what came from a user is safe to show.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace muster {

// Some editors on Windows put these bytes at the start of a UTF-8 file.
inline constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";

bool IsUtf8(absl::string_view bytes);

// Returns `bytes` as one line of valid UTF-8 that cannot control a terminal. Control characters and
// invalid bytes become \n, \t or \xNN. Applying it to its own result changes nothing.
std::string Printable(absl::string_view bytes);

// Returns Printable(bytes) in backticks. Only the first 120 bytes are shown, followed by "...".
std::string Quoted(absl::string_view bytes);

// Returns `text` as one word of a POSIX shell command, in single quotes if it needs them.
std::string ShellWord(absl::string_view text);

// Returns a count with its noun, such as "1 rank" or "2 ranks". `plural` defaults to `singular`
// plus "s".
std::string Count(uint64_t count, absl::string_view singular, absl::string_view plural = "");

}  // namespace muster
