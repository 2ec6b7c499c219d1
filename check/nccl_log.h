// Reads which network and links NCCL chose from its log, since no call of NCCL's tells. The lines
// that are read have the same form from NCCL 2.14 to 2.30. Pure.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "base/system/child.h"
#include "check/common/check.pb.h"

namespace muster::check {

// What NCCL puts between a line's origin and its text, at the level INFO.
inline constexpr absl::string_view kNcclInfoMark = " NCCL INFO ";

// The variables that make NCCL write those lines to stdout, whatever its configuration files say.
EnvironmentChanges NcclLogSettings();

// Adds what one rank's log says to `transport`, which describes that rank's node.
void ReadNcclLog(absl::string_view log, Transport& transport);

// Empty if there is none.
std::string LastNcclWarning(absl::string_view log);

// Whether any adapter does.
bool SupportsGpudirect(const Transport& transport);

// Whether the network is TCP, be it NCCL's own sockets or a plugin's.
bool IsOnSockets(const Transport& transport);

}  // namespace muster::check
