// Loads TLS certificates and keys into an OpenSSL context, with errors that name the file at fault.
//
// Any thread may call these functions. The copies of a TlsContext share ownership of the context.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct ssl_ctx_st;

namespace muster {

// The environment variables that give clients the paths of their TLS files.
inline constexpr const char* kTlsCaVariable = "MUSTER_TLS_CA";
inline constexpr const char* kTlsCertVariable = "MUSTER_TLS_CERT";
inline constexpr const char* kTlsKeyVariable = "MUSTER_TLS_KEY";

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Returns a context with the PEM files at these paths, which may be empty. `ca` holds the
// certificate authorities against which the peer is verified. `certificate` and `key` must be given
// together or not at all.
absl::StatusOr<TlsContext> LoadTls(const std::string& ca, const std::string& certificate,
                                   const std::string& key);

// Returns why OpenSSL's last call on this thread failed, or "" if it gives no reason, and clears
// the thread's OpenSSL errors.
std::string TakeTlsError();

}  // namespace muster
