// Tells from a connection's first bytes which protocol it speaks.
#pragma once

#include <cstddef>

#include "absl/strings/string_view.h"

namespace muster::net {

enum class Protocol {
  kUndecided,  // More bytes are needed.
  kGrpc,
  kHttp,
  kTls,
  kHttps,  // Only SniffTls() tells it from kTls.
  kTorch,
  kOldTorch,  // Before 2.2, which is another dialect.
  kUnknown,
};

// This many bytes always decide.
inline constexpr size_t kSniffBytes = 4;

Protocol Sniff(absl::string_view first_bytes);

}  // namespace muster::net
