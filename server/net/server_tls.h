// A store's certificate and key, in the forms that gRPC and the pages need.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/tls.h"

namespace muster::net {

struct ServerTls {
  // The arguments are paths. Returns nullopt if all are empty.
  static absl::StatusOr<std::optional<ServerTls>> Load(const std::string& certificate,
                                                       const std::string& key,
                                                       const std::string& client_ca);

  // Whether the certificate is for that name or IP address.
  bool Covers(const std::string& host) const;
  // The names and IP addresses that the certificate is for, less those with a wildcard.
  std::vector<std::string> Hosts() const;

  TlsContext context;
  // The files' text. `client_ca` is empty unless clients must show certificates.
  std::string certificate = {};
  std::string key = {};
  std::string client_ca = {};
};

}  // namespace muster::net
