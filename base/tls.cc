#include "base/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/message_text.h"

namespace muster {
namespace {

// Returns what is wrong with the way that a PEM file was saved, or "" if nothing shows. OpenSSL
// accepts a byte order mark and CRLF, but its errors do not name any of these.
std::string DescribePemMistake(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty()) return "the file is empty";
  if (absl::StrContains(text, '\0')) {
    return "it is binary: save UTF-16 as UTF-8, and convert DER or PKCS#12 with `openssl`";
  }
  if (absl::StrContains(text, "-----BEGIN") && !absl::StrContains(text, '\n')) {
    return "it has no line feeds, which PEM needs between its lines";
  }
  return "";
}

}  // namespace

absl::StatusOr<TlsContext> LoadTls(const std::string& ca, const std::string& certificate,
                                   const std::string& key) {
  if (certificate.empty() != key.empty()) {
    return UsageError("a TLS certificate and its key must be given together")
        .Hint("pass both --tls-cert and --tls-key");
  }
  for (const std::string& path : {ca, certificate, key}) {
    if (const auto text = ReadFile(path); !path.empty() && !text.ok()) {
      return UsageError(Error(text.status()).headline());
    }
  }
  TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (context == nullptr) return Failure("cannot set up TLS: " + TakeTlsError());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // Without this, OpenSSL would prompt on the terminal for the passphrase of an encrypted key.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  const auto unusable = [](const std::string& path, absl::string_view wanted) {
    const std::string reason = TakeTlsError();
    const std::string mistake = DescribePemMistake(ReadFile(path).value_or(""));
    return UsageError(absl::StrCat(Quoted(path), " does not hold ", wanted))
        .Note(mistake.empty() ? reason : mistake);
  };
  if (!ca.empty() && SSL_CTX_load_verify_locations(context.get(), ca.c_str(), nullptr) != 1) {
    return unusable(ca, "certificates in PEM form");
  }
  // This trusts an intermediate authority in `ca` even if its root is not there.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context.get()), X509_V_FLAG_PARTIAL_CHAIN);
  if (certificate.empty()) return context;
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1) {
    return unusable(certificate, "a certificate in PEM form");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return unusable(key, "the key of " + Quoted(certificate) + ", in PEM form with no passphrase");
  }
  return context;
}

std::string TakeTlsError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "";
}

}  // namespace muster
