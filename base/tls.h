// OpenSSL's settings, loaded from files, with errors that name the file at fault.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct ssl_ctx_st;

namespace muster {

// Where clients look for their files.
inline constexpr const char* kTlsCaVariable = "MUSTER_TLS_CA";
inline constexpr const char* kTlsCertVariable = "MUSTER_TLS_CERT";
inline constexpr const char* kTlsKeyVariable = "MUSTER_TLS_KEY";

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// The arguments are paths of PEM files, and may be empty. `ca` holds the authorities that the other
// side must answer to; `certificate` and `key` go together.
absl::StatusOr<TlsContext> LoadTls(const std::string& ca, const std::string& certificate,
                                   const std::string& key);

// Why OpenSSL's last call on this thread failed. Empty if it does not say.
std::string TakeTlsError();

}  // namespace muster
