// Detects a connection's protocol from its first bytes, which lets one port serve gRPC, HTTP and
// the TCPStore protocol.
//
// The function is pure, so any thread may call it.
#pragma once

#include <cstddef>

#include "absl/strings/string_view.h"

namespace muster::net {

enum class Protocol {
  kUndecided,  // More bytes are needed.
  kGrpc,
  kHttp,
  kTls,
  kHttps,  // DetectProtocol() reports this as kTls, and DetectTlsProtocol() tells them apart.
  kTcpStore,
  kOldTcpStore,  // The protocol of PyTorch before 2.2, which muster does not speak.
  kUnknown,
};

// Given this many bytes, DetectProtocol() never returns kUndecided.
inline constexpr size_t kDetectionBytes = 4;

Protocol DetectProtocol(absl::string_view first_bytes);

}  // namespace muster::net
