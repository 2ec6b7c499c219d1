#include "base/random.h"

#include <sys/random.h>

#include <cerrno>
#include <cstdlib>
#include <random>

namespace muster {

// The bytes come straight from the kernel. OpenSSL's RAND_bytes() follows OPENSSL_CONF, which may
// ask for a FIPS module that a static executable cannot load, and absl::BitGen is unfit for
// secrets.
std::string RandomHex(size_t count) {
  std::string text(count, '\0');
  for (size_t filled = 0; filled < count;) {
    const ssize_t got = getrandom(&text[filled], count - filled, 0);
    if (got < 0 && errno != EINTR) std::abort();  // Only kernels before 3.17 lack the call.
    if (got > 0) filled += static_cast<size_t>(got);
  }
  for (char& c : text) c = "0123456789abcdef"[static_cast<unsigned char>(c) % 16];
  return text;
}

uint64_t RandomId() {
  thread_local std::random_device random;
  return std::uniform_int_distribution<uint64_t>(1, INT64_MAX)(random);
}

}  // namespace muster
