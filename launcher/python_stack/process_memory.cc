#include "launcher/python_stack/process_memory.h"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>

namespace muster::launcher {

std::string ProcessMemory::Bytes(uint64_t address, size_t size) {
  budget_bytes_ -= std::min<uint64_t>(budget_bytes_, size + 4096);
  if (budget_bytes_ == 0) return "";
  std::string bytes(size, 0);
  const iovec local{bytes.data(), size};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is in the other process.
  const iovec remote{reinterpret_cast<void*>(address), size};
  const ssize_t got = process_vm_readv(pid_, &local, 1, &remote, 1, 0);
  if (got < 0 && errno != EFAULT) os_error_ = errno;
  if (got != static_cast<ssize_t>(size)) bytes.clear();
  return bytes;
}

}  // namespace muster::launcher
