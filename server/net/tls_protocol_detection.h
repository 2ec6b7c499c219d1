// Detects from a TLS ClientHello whether the client will speak gRPC or HTTP, by the protocols that
// it offers (ALPN).
//
// The result depends only on the argument, and any thread may call the function.
#pragma once

#include "absl/strings/string_view.h"
#include "server/net/protocol_detection.h"

namespace muster::net {

inline constexpr size_t kTlsRecordBytesMax = 5 + (size_t{16} << 10);

// Returns kTls for a client that offers HTTP/2 and not HTTP/1.1, as gRPC clients do. Browsers, curl
// and Prometheus offer both, and get kHttps. Returns kUndecided until the first TLS record is
// complete.
Protocol DetectTlsProtocol(absl::string_view first_bytes);

}  // namespace muster::net
