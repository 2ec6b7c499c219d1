#include "client/credentials.h"

namespace muster {

ClientOptions WithCredentials(ClientOptions options, const Credentials& credentials) {
  if (options.token.empty()) {
    options.token = credentials.token;
    options.token_source = credentials.token_source;
  }
  options.tls_ca = credentials.tls_ca;
  options.tls_cert = credentials.tls_cert;
  options.tls_key = credentials.tls_key;
  options.without_tls = credentials.without_tls;
  return options;
}

}  // namespace muster
