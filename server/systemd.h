// Reports the state of a Type=notify service to systemd, as sd_notify() does.
//
// The function keeps no state, so any thread may call it.
#pragma once

#include "absl/strings/string_view.h"

namespace muster {

// Sends `state`, for example "READY=1". Does nothing unless NOTIFY_SOCKET is set.
void NotifySystemd(absl::string_view state);

}  // namespace muster
