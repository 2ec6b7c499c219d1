#include "base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/text.h"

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

absl::StatusOr<std::string> ReadAll(int fd, absl::string_view name, size_t bytes_max) {
  std::string content;
  std::array<char, 16384> buffer{};
  while (content.size() <= bytes_max) {
    const ssize_t got = read(fd, buffer.data(), buffer.size());
    if (got == 0) return content;
    if (got > 0) {
      content.append(buffer.data(), static_cast<size_t>(got));
    } else if (errno != EINTR) {
      return UsageError(absl::StrCat("cannot read ", name, ": ", ErrnoText(errno)));
    }
  }
  return Error(absl::StatusCode::kResourceExhausted,
               absl::StrCat(name, " is larger than the limit of ", FormatBytes(bytes_max)));
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t bytes_max) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) {
    const int error = errno;
    return UsageError(absl::StrCat("cannot read ", Quoted(path), ": ", ErrnoText(error)));
  }
  return ReadAll(file.get(), Quoted(path), bytes_max);
}

bool WriteAll(int fd, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
    } else if (errno == EAGAIN) {  // Whoever shares this descriptor made it non-blocking.
      pollfd writable = {fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace muster
