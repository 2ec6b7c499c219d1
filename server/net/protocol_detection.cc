#include "server/net/protocol_detection.h"

#include "absl/strings/match.h"

namespace muster::net {

Protocol DetectProtocol(absl::string_view first_bytes) {
  constexpr absl::string_view kHttp2Preface = "PRI ";
  constexpr char kTorchValidate = 0;
  constexpr char kOldTorchAdd = 3;
  constexpr char kTlsHandshake = 0x16;
  if (absl::StartsWith(first_bytes, kHttp2Preface)) return Protocol::kGrpc;
  if (absl::StartsWith(kHttp2Preface, first_bytes)) return Protocol::kUndecided;
  const char first = first_bytes[0];
  if (first == kTorchValidate) return Protocol::kTcpStore;
  if (first == kOldTorchAdd) return Protocol::kOldTcpStore;
  if (first == kTlsHandshake) return Protocol::kTls;
  return first >= 'A' && first <= 'Z' ? Protocol::kHttp : Protocol::kUnknown;
}

}  // namespace muster::net
