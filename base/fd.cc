#include "base/fd.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace muster {

Fd& Fd::operator=(Fd&& other) noexcept {
  if (this != &other) {
    Close();
    fd_ = other.Release();
  }
  return *this;
}

void Fd::Close() {
  if (valid()) close(Release());
}

absl::StatusOr<Pipe> Pipe::Open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    return Failure(absl::StrCat("cannot open a pipe: ", ErrnoText(errno)));
  }
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

}  // namespace muster
