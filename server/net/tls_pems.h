// What a store needs to speak TLS, as text.
#pragma once

#include <string>

namespace muster::net {

struct TlsPems {
  std::string certificate;
  std::string key;
  // Empty unless clients must show certificates.
  std::string client_ca;
};

}  // namespace muster::net
