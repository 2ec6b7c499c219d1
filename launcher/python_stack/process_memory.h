// Reads the memory of another process with process_vm_readv(), which does not disturb it.
//
// A read that fails returns zeros or an empty string, so the caller must check that what it reads
// makes sense. That is necessary anyway, since the process may change its memory at any time.
//
// A ProcessMemory is not thread-safe.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/string_view.h"

namespace muster::launcher {

// Returns the value at `offset` in `bytes`, or zero if it does not lie wholly within them.
template <typename T = uint64_t>
T ValueAt(absl::string_view bytes, uint64_t offset) {
  T value{};
  if (offset <= bytes.size() && bytes.size() - offset >= sizeof(T)) {
    std::memcpy(&value, bytes.data() + offset, sizeof(T));
  }
  return value;
}

class ProcessMemory {
 public:
  explicit ProcessMemory(pid_t pid) : pid_(pid) {}

  // Returns `size` bytes, or none if any of them cannot be read.
  std::string Bytes(uint64_t address, size_t size);

  template <typename T = uint64_t>
  T Value(uint64_t address) {
    return ValueAt<T>(Bytes(address, sizeof(T)), 0);
  }

  // The errno value of the last read that failed for a reason other than a bad address, or zero.
  int os_error() const { return os_error_; }

 private:
  pid_t pid_;
  int os_error_ = 0;
  // Each read costs its size plus a page, and all reads fail once this is spent. That limits the
  // time that corrupt memory can take to about a second.
  uint64_t budget_bytes_ = uint64_t{2} << 30;
};

}  // namespace muster::launcher
