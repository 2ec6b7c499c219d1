#include "base/file_io.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/message_text.h"
#include "base/random.h"

namespace muster {
namespace {

constexpr const char* kAccessListAttribute = "system.posix_acl_access";

// Gives the file `temporary`, which only its owner can open so far, the permissions of the file at
// `path`. If a step fails, it ends up with fewer permissions than that file, never more.
void CopyPermissions(const std::string& path, const struct stat& original, int temporary) {
  bool same_readers = fchown(temporary, original.st_uid, original.st_gid) == 0 ||
                      fchown(temporary, static_cast<uid_t>(-1), original.st_gid) == 0;
  // The temporary file may have inherited an access control list from its folder.
  fremovexattr(temporary, kAccessListAttribute);
  std::string list(XATTR_SIZE_MAX, 0);
  const ssize_t size = getxattr(path.c_str(), kAccessListAttribute, list.data(), list.size());
  if (same_readers && size > 0) {
    same_readers =
        fsetxattr(temporary, kAccessListAttribute, list.data(), static_cast<size_t>(size), 0) == 0;
  }
  fchmod(temporary, original.st_mode & (S_IRWXU | S_IRWXO | (same_readers ? S_IRWXG : 0)));
}

}  // namespace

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
    } else if (errno == EAGAIN) {  // Another user of the descriptor made it non-blocking.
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
  const std::string temporary_path = absl::StrCat(path, ".", RandomHex(8));
  const Fd temporary(open(temporary_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          exists ? original.st_mode & S_IRWXU : 0666));
  if (temporary.valid() && exists) CopyPermissions(path, original, temporary.get());
  if (temporary.valid() && WriteAll(temporary.get(), bytes) && fsync(temporary.get()) == 0 &&
      rename(temporary_path.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const int error = errno;
  if (temporary.valid()) unlink(temporary_path.c_str());
  return Failure(absl::StrCat("cannot write ", Quoted(path), ": ", ErrnoText(error)));
}

absl::Status WriteOutputFile(const std::string& path, absl::string_view bytes) {
  struct stat found {};
  if (lstat(path.c_str(), &found) != 0 || S_ISREG(found.st_mode)) return ReplaceFile(path, bytes);
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  int fd = file.get();
  for (const int console : {STDERR_FILENO, STDOUT_FILENO}) {
    if (IsSameFile(file.get(), console)) fd = console;
  }
  // Only a regular file can be truncated.
  if (file.valid() && (fd != file.get() || ftruncate(fd, 0) == 0 || errno == EINVAL) &&
      WriteAll(fd, bytes))
    return absl::OkStatus();
  return Failure(absl::StrCat("cannot write ", Quoted(path), ": ", ErrnoText(errno)));
}

bool IsSameFile(int a, int b) {
  struct stat first {};
  struct stat second {};
  return a >= 0 && fstat(a, &first) == 0 && fstat(b, &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace muster
