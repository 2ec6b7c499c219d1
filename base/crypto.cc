#include "base/crypto.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <mutex>

#include "base/error.h"
#include "base/tls.h"

namespace muster {
namespace {

// Either is null if OpenSSL does not offer it.
struct Algorithms {
  EVP_MD* sha256 = nullptr;
  // A template without a key, which NewMacContext() copies.
  EVP_MAC_CTX* hmac = nullptr;
};

// Fetches the algorithms from a private library context. The default context follows OPENSSL_CONF,
// which may ask for a FIPS module that a static executable cannot load.
Algorithms FetchAlgorithms() {
  OSSL_LIB_CTX* const library = OSSL_LIB_CTX_new();
  if (library == nullptr) return {};
  EVP_MAC* const mac = EVP_MAC_fetch(library, "HMAC", nullptr);
  Algorithms algorithms = {EVP_MD_fetch(library, "SHA256", nullptr),
                           mac != nullptr ? EVP_MAC_CTX_new(mac) : nullptr};
  std::string digest = "SHA256";
  const std::array<OSSL_PARAM, 2> parameters = {
      OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest.data(), 0),
      OSSL_PARAM_construct_end()};
  if (algorithms.hmac == nullptr ||
      EVP_MAC_CTX_set_params(algorithms.hmac, parameters.data()) != 1) {
    return {};
  }
  return algorithms;
}

const Algorithms& GetAlgorithms() {
  static const Algorithms kAlgorithms = FetchAlgorithms();
  return kAlgorithms;
}

const unsigned char* BytesOf(absl::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

using MacContext = std::unique_ptr<EVP_MAC_CTX, void (*)(EVP_MAC_CTX*)>;

// Returns null if OpenSSL fails.
MacContext NewMacContext(absl::string_view key) {
  const EVP_MAC_CTX* const blank = GetAlgorithms().hmac;
  MacContext context(blank != nullptr ? EVP_MAC_CTX_dup(blank) : nullptr, EVP_MAC_CTX_free);
  if (context != nullptr && EVP_MAC_init(context.get(), BytesOf(key), key.size(), nullptr) != 1) {
    context.reset();
  }
  return context;
}

absl::Status DigestFailure() {
  return Failure("OpenSSL cannot compute SHA-256").Note(TakeTlsError());
}

}  // namespace

absl::StatusOr<std::string> Sha256(Pieces text) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  const EVP_MD* const algorithm = GetAlgorithms().sha256;
  bool ok = context != nullptr && algorithm != nullptr &&
            EVP_DigestInit_ex(context.get(), algorithm, nullptr) == 1;
  for (const absl::string_view piece : text) {
    ok = ok && EVP_DigestUpdate(context.get(), piece.data(), piece.size()) == 1;
  }
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  auto* const out = reinterpret_cast<unsigned char*>(digest.data());
  if (!ok || EVP_DigestFinal_ex(context.get(), out, nullptr) != 1) return DigestFailure();
  return digest;
}

struct Hmac::State {
  std::string key;
  std::mutex mutex;
  // Null until the first signature.
  MacContext context{nullptr, EVP_MAC_CTX_free};
};

Hmac::Hmac(std::string key) : state_(std::make_shared<State>()) { state_->key = std::move(key); }

const std::string& Hmac::key() const { return state_->key; }

absl::StatusOr<std::string> Hmac::Sign(Pieces text) const {
  const std::lock_guard<std::mutex> lock(state_->mutex);
  if (state_->context == nullptr) state_->context = NewMacContext(key());
  EVP_MAC_CTX* const context = state_->context.get();
  // A null key tells OpenSSL to reuse the context's key.
  bool ok = context != nullptr && EVP_MAC_init(context, nullptr, 0, nullptr) == 1;
  for (const absl::string_view piece : text) {
    ok = ok && EVP_MAC_update(context, BytesOf(piece), piece.size()) == 1;
  }
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  auto* const out = reinterpret_cast<unsigned char*>(digest.data());
  size_t length = 0;
  if (!ok || EVP_MAC_final(context, out, &length, digest.size()) != 1 || length != digest.size()) {
    return DigestFailure();
  }
  return digest;
}

bool SameSecret(absl::string_view a, absl::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace muster
