#include "base/token.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/this_host.h"

namespace muster {

absl::StatusOr<std::string> ParseToken(absl::string_view text, absl::string_view source) {
  text = absl::StripAsciiWhitespace(text);
  if (!text.empty() && text.size() <= kTokenBytesMax &&
      std::all_of(text.begin(), text.end(), absl::ascii_isgraph)) {
    return std::string(text);
  }
  return UsageError(absl::StrCat(source, text.empty() ? " is empty" : " does not hold a token"))
      .Note(absl::StrCat("a token is one word of up to ", kTokenBytesMax, " ASCII characters"))
      .Hint("make one with `head -c 24 /dev/urandom | base64`");
}

absl::StatusOr<std::string> TokenFromEnvironment() {
  const std::optional<std::string> text = Env(kTokenVariable);
  return text ? ParseToken(*text, kTokenVariable) : std::string();
}

std::string Sign(absl::string_view token, absl::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(), nullptr);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace muster
