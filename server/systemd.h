// Tells systemd how a service of Type=notify is doing.
#pragma once

#include "absl/strings/string_view.h"

namespace muster {

// `state` is such as "READY=1". Does nothing unless NOTIFY_SOCKET is set.
void NotifySystemd(absl::string_view state);

}  // namespace muster
