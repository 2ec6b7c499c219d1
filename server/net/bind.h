// Opens a listening port, or says exactly why it cannot be had.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/address.h"
#include "base/fd.h"

namespace muster::net {

// A port in use fails as kAlreadyExists and names its holder. `port_flag` is for the hint.
absl::StatusOr<Fd> Bind(const Ip& ip, uint16_t port, absl::string_view port_flag);

}  // namespace muster::net
