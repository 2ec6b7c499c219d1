#include "server/net/server_certificate.h"

#include <arpa/inet.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>

#include "base/address.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/message_text.h"

namespace muster::net {
namespace {

bool TrustsARoot(SSL_CTX* context) {
  const STACK_OF(X509_OBJECT)* objects = X509_STORE_get0_objects(SSL_CTX_get_cert_store(context));
  for (int i = 0; i < sk_X509_OBJECT_num(objects); ++i) {
    X509* const certificate = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(objects, i));
    if (certificate != nullptr && X509_self_signed(certificate, 0) == 1) return true;
  }
  return false;
}

std::string TextOfName(const GENERAL_NAME* name) {
  int type = 0;
  const auto* value = static_cast<const ASN1_STRING*>(GENERAL_NAME_get0_value(name, &type));
  if (type != GEN_DNS && type != GEN_IPADD) return "";
  const auto size = static_cast<size_t>(ASN1_STRING_length(value));
  const auto* bytes = reinterpret_cast<const char*>(ASN1_STRING_get0_data(value));
  if (type == GEN_DNS) return {bytes, size};
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (size == sizeof(in_addr) || size == sizeof(in6_addr)) {
    inet_ntop(size == sizeof(in_addr) ? AF_INET : AF_INET6, bytes, text.data(), text.size());
  }
  return text.data();
}

}  // namespace

absl::StatusOr<std::optional<ServerCertificate>> ServerCertificate::Load(
    const std::string& certificate, const std::string& key, const std::string& client_ca) {
  if (certificate.empty() && key.empty()) {
    if (client_ca.empty()) return std::nullopt;
    return UsageError("--tls-client-ca needs --tls-cert and --tls-key");
  }
  // OpenSSL checks the files here, because gRPC would accept faulty ones and then fail each
  // handshake.
  ServerCertificate tls;
  MUSTER_ASSIGN_OR_RETURN(tls.context, LoadTls(client_ca, certificate, key));
  MUSTER_ASSIGN_OR_RETURN(tls.certificate, ReadFile(certificate));
  MUSTER_ASSIGN_OR_RETURN(tls.key, ReadFile(key));
  SSL_CTX* const context = tls.context.get();
  // An HTTP connection carries one request, so TLS session resumption is turned off.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);
  if (client_ca.empty()) return tls;
  if (!TrustsARoot(context)) {
    return UsageError(Quoted(client_ca) + " holds only an intermediate authority")
        .Note("gRPC accepts a client's certificate only with a chain up to a root")
        .Hint("add the root's certificate to that file");
  }
  MUSTER_ASSIGN_OR_RETURN(tls.client_ca, ReadFile(client_ca));
  // HTTP asks for a client certificate but does not require one, since a browser may give the token
  // instead.
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  return tls;
}

bool ServerCertificate::Covers(const std::string& host) const {
  X509* const own = SSL_CTX_get0_certificate(context.get());
  return (Ip::Parse(host) ? X509_check_ip_asc(own, host.c_str(), 0)
                          : X509_check_host(own, host.data(), host.size(), 0, nullptr)) == 1;
}

std::vector<std::string> ServerCertificate::Hosts() const {
  X509* const own = SSL_CTX_get0_certificate(context.get());
  std::vector<std::string> hosts;
  auto* names =
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(own, NID_subject_alt_name, nullptr, nullptr));
  const int count = names != nullptr ? sk_GENERAL_NAME_num(names) : 0;
  hosts.reserve(static_cast<size_t>(count));
  for (int i = 0; i < count; ++i) {
    hosts.push_back(TextOfName(sk_GENERAL_NAME_value(names, i)));
  }
  GENERAL_NAMES_free(names);
  std::array<char, kNameBytesMax> common_name{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(own), NID_commonName, common_name.data(),
                            common_name.size());
  // The common name counts only if there are no alternative names. Even then it is often not a
  // host's name, so the list is filtered.
  if (hosts.empty()) hosts.emplace_back(common_name.data());
  std::erase_if(hosts, [this](const std::string& host) {
    return !Endpoint::Parse(host).ok() || !Covers(host);
  });
  return hosts;
}

}  // namespace muster::net
