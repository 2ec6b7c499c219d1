#include "base/fd.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/text.h"

namespace muster {
namespace {

constexpr const char* kAccessListAttribute = "system.posix_acl_access";

// Gives `draft`, which only its owner can open so far, the permissions of the file at `path`. A
// step that fails leaves it less open than that file, never more.
void CopyPermissions(const std::string& path, const struct stat& original, int draft) {
  bool same_readers = fchown(draft, original.st_uid, original.st_gid) == 0 ||
                      fchown(draft, static_cast<uid_t>(-1), original.st_gid) == 0;
  // The draft may have inherited a list from its folder.
  fremovexattr(draft, kAccessListAttribute);
  std::string list(XATTR_SIZE_MAX, 0);
  const ssize_t size = getxattr(path.c_str(), kAccessListAttribute, list.data(), list.size());
  if (same_readers && size > 0) {
    same_readers =
        fsetxattr(draft, kAccessListAttribute, list.data(), static_cast<size_t>(size), 0) == 0;
  }
  fchmod(draft, original.st_mode & (S_IRWXU | S_IRWXO | (same_readers ? S_IRWXG : 0)));
}

}  // namespace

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

absl::Status ReplaceFile(const std::string& path, absl::string_view bytes) {
  struct stat original {};
  const bool exists = stat(path.c_str(), &original) == 0;
  const std::string draft_path = absl::StrCat(path, ".", RandomHex(8));
  const Fd draft(open(draft_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      exists ? original.st_mode & S_IRWXU : 0666));
  if (draft.valid() && exists) CopyPermissions(path, original, draft.get());
  if (draft.valid() && WriteAll(draft.get(), bytes) && fsync(draft.get()) == 0 &&
      rename(draft_path.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  if (draft.valid()) unlink(draft_path.c_str());
  return Failure(absl::StrCat("cannot write ", Quoted(path), ": ", ErrnoText(error)));
}

}  // namespace muster
