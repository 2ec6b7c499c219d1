// Opens a listening port, or explains why it cannot: for example, which process holds it.
//
// The function keeps no state, so any thread may call it. The caller owns the socket.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/address.h"
#include "base/fd.h"

namespace muster::net {

// Returns a socket that listens on `ip` and `port`. If the port is in use, it fails with
// kAlreadyExists and names the holder. The error's hint suggests changing `port_flag`.
absl::StatusOr<Fd> BindPort(const Ip& ip, uint16_t port, absl::string_view port_flag);

}  // namespace muster::net
