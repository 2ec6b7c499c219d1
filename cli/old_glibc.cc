// Debian 12's static libevent and libstdc++ call these two functions, which glibc gained in 2.36.
// Defining them here lets the executable run on 2.35, which is Ubuntu 22.04's.
#include <sys/random.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" void arc4random_buf(void* buffer, size_t size) noexcept {
  for (size_t done = 0; done < size;) {
    const ssize_t count = getrandom(static_cast<char*>(buffer) + done, size - done, 0);
    // Callers have no way to hear of a failure, and must not go on with bytes that are not random.
    if (count < 0 && errno != EINTR) std::abort();
    if (count > 0) done += static_cast<size_t>(count);
  }
}

extern "C" uint32_t arc4random() noexcept {
  uint32_t value = 0;
  arc4random_buf(&value, sizeof value);
  return value;
}
