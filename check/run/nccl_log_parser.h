// Reads from NCCL's log which network and links it chose, since NCCL's API does not say. The lines
// that are parsed have the same form from NCCL 2.14 to 2.30. The caller owns every argument.
// Nothing here keeps state or does I/O, so any thread may call it.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "base/system/child_process.h"
#include "check/common/check.pb.h"

namespace muster::check {

// The text that NCCL puts between a line's origin and its message, at the level INFO.
inline constexpr absl::string_view kNcclInfoMark = " NCCL INFO ";

// Returns the environment variables that make NCCL write the needed lines to stdout, whatever its
// configuration files say.
EnvironmentChanges NcclLogSettings();

// Parses one rank's `log`, and merges what it says into `transport`, which describes that rank's
// node.
void ReadNcclLog(absl::string_view log, Transport& transport);

// Returns the first line of the last warning in `log`, or an empty string if there is none.
std::string LastNcclWarning(absl::string_view log);

}  // namespace muster::check
