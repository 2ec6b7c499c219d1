#include "server/net/tls_protocol_detection.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <memory>

namespace muster::net {
namespace {

// Writes the detected protocol to the Protocol that the connection's app data points to, and then
// aborts the handshake.
int OnClientHello(SSL* ssl, int* /*alert*/, void* /*argument*/) {
  const unsigned char* data = nullptr;
  size_t size = 0;
  SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation, &data, &size);
  absl::string_view list(reinterpret_cast<const char*>(data), size);
  bool http2 = false;
  bool http1 = false;
  // The list starts with its length in two bytes, and each name with its length in one.
  for (list.remove_prefix(std::min<size_t>(2, size)); !list.empty();) {
    const absl::string_view name = list.substr(1, static_cast<unsigned char>(list[0]));
    http2 = http2 || name == "h2";
    http1 = http1 || name == "http/1.1";
    list.remove_prefix(1 + name.size());
  }
  *static_cast<Protocol*>(SSL_get_app_data(ssl)) =
      http2 && !http1 ? Protocol::kTls : Protocol::kHttps;
  return SSL_CLIENT_HELLO_ERROR;
}

SSL_CTX* MakeDetectionContext() {
  SSL_CTX* const context = SSL_CTX_new(TLS_server_method());
  if (context != nullptr) SSL_CTX_set_client_hello_cb(context, OnClientHello, nullptr);
  return context;
}

}  // namespace

Protocol DetectTlsProtocol(absl::string_view first_bytes) {
  constexpr size_t kHeaderBytes = 5;
  if (first_bytes.size() < kHeaderBytes) return Protocol::kUndecided;
  const auto byte = [first_bytes](size_t i) -> size_t {
    return static_cast<unsigned char>(first_bytes[i]);
  };
  const size_t record_bytes = kHeaderBytes + byte(3) * 256 + byte(4);
  if (first_bytes.size() < std::min(record_bytes, kTlsRecordBytesMax)) return Protocol::kUndecided;

  static SSL_CTX* const kContext = MakeDetectionContext();
  Protocol protocol = Protocol::kTls;
  if (const std::unique_ptr<SSL, void (*)(SSL*)> ssl(SSL_new(kContext), SSL_free); ssl != nullptr) {
    SSL_set_app_data(ssl.get(), &protocol);
    SSL_set_bio(ssl.get(),
                BIO_new_mem_buf(first_bytes.data(), static_cast<int>(first_bytes.size())),
                BIO_new(BIO_s_null()));
    SSL_accept(ssl.get());
  }
  ERR_clear_error();
  return protocol;
}

}  // namespace muster::net
