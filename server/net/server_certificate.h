// Loads and checks a store's TLS certificate and key, and holds them in the forms that the gRPC and
// HTTP servers need.
//
// A ServerCertificate is a value whose copies share one OpenSSL context. It does not change after
// Load(), so any thread may read it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/tls.h"

namespace muster::net {

struct ServerCertificate {
  // Loads the files at these paths. Returns nullopt if all three are empty, which means no TLS.
  static absl::StatusOr<std::optional<ServerCertificate>> Load(const std::string& certificate,
                                                               const std::string& key,
                                                               const std::string& client_ca);

  // Returns whether the certificate is valid for that name or IP address.
  bool Covers(const std::string& host) const;
  // Returns the names and IP addresses for which the certificate is valid, except wildcard names.
  std::vector<std::string> Hosts() const;

  // For the HTTP server.
  TlsContext context;
  // The files' contents, for gRPC. `client_ca` is empty unless clients must show certificates.
  std::string certificate = {};
  std::string key = {};
  std::string client_ca = {};
};

}  // namespace muster::net
