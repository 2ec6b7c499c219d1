// Turns values, and text that came from users, into pieces of a message.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// Some editors on Windows start a UTF-8 file with it.
inline constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";

bool IsUtf8(absl::string_view bytes);

// Valid UTF-8 on one line that cannot drive a terminal: other bytes become \n, \t or \xNN.
// Applying it twice changes nothing more.
std::string Printable(absl::string_view bytes);

// Printable(), cut short if long, in backticks.
std::string Quoted(absl::string_view bytes);

// `text` as one word of a POSIX shell command.
std::string ShellWord(absl::string_view text);

// "1 rank", "2 ranks". `plural` defaults to `singular` plus "s".
std::string Count(uint64_t count, absl::string_view singular, absl::string_view plural = "");

// "512 B", "1.5 KiB", "64 MiB".
std::string FormatBytes(uint64_t bytes);

// Reads "4096", "8K", "32M", "1.5 GiB". All units are binary, as in nccl-tests.
absl::StatusOr<uint64_t> ParseBytes(absl::string_view text);

// Reads a whole number from `min` to `max`. `source` names the flag or variable in errors.
absl::StatusOr<int64_t> ParseInteger(absl::string_view text, absl::string_view source, int64_t min,
                                     int64_t max);

// Orders "node2" before "node10".
bool NaturalLess(absl::string_view a, absl::string_view b);

// `count` random hexadecimal digits from the kernel, fit for secrets.
std::string RandomHex(size_t count);

// A number below `count`, which is the same on every host and in every release.
uint32_t HashOfName(absl::string_view name, uint32_t count);

}  // namespace muster
