// Tells from a TLS client's first message whether gRPC or a page will follow.
#pragma once

#include "absl/strings/string_view.h"
#include "server/net/sniff.h"

namespace muster::net {

inline constexpr size_t kTlsRecordBytesMax = 5 + (size_t{16} << 10);

// Returns kTls for a client that offers HTTP/2 and not HTTP/1.1, as gRPC's do. Browsers, curl and
// Prometheus offer both, and get kHttps. It is kUndecided until the first record is whole.
Protocol SniffTls(absl::string_view first_bytes);

}  // namespace muster::net
