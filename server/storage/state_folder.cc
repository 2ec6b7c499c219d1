#include "server/storage/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/this_host.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

// The store holds a lock on this file, and writes its pid and host into it. A lock on the folder
// itself would not do, because NFS does not show such a lock to other hosts.
constexpr const char* kLockFile = "lock";
constexpr size_t kOwnerBytesMax = 4096;
constexpr int kLockTriesMax = 10;

bool IsSameFile(int fd, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(fd, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

// Replaces the text of the lock file. A failure, as on a full disk, is ignored: it only means that
// another store's error cannot name this one.
void WriteOwner(int lock, absl::string_view text) {
  if (pwrite(lock, text.data(), text.size(), 0) < 0) text = "";
  // Other hosts see the text only once it is synced.
  if (ftruncate(lock, static_cast<off_t>(text.size())) == 0) fsync(lock);
}

}  // namespace

std::string StateFolder::PathOf(absl::string_view file) const {
  // The "./" keeps SQLite from taking a folder called "file:x" for a URI.
  return absl::StrCat(path_.starts_with('/') ? "" : "./", path_, "/", file);
}

absl::Status StateFolder::Damaged(absl::string_view cause) const {
  return Refusal("what it holds is damaged")
      .Note(Printable(cause))
      .Hint("nothing was changed; restore the folder from a copy, or move it aside to start empty");
}

absl::Status StateFolder::Create() const {
  std::error_code error;
  if (fs::create_directories(path_, error)) {
    fs::permissions(path_, fs::perms::owner_all, error);
    fsync(Fd(open(PathOf("..").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
  }
  const Fd folder(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid() || faccessat(folder.get(), ".", W_OK, AT_EACCESS) != 0) {
    return Refusal(ErrnoText(errno == ENOENT && error ? error.value() : errno))
        .Hint("name a folder that this user may write to");
  }
  return absl::OkStatus();
}

absl::Status StateFolder::Lock() {
  const std::string path = PathOf(kLockFile);
  for (int tries = 0; tries < kLockTriesMax; ++tries) {
    Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file.valid()) {
      return Refusal(ErrnoText(errno)).Hint("check the folder's owner, and its disk");
    }
    const int error = flock(file.get(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    const std::string owner = muster::ReadAll(file.get(), path, kOwnerBytesMax).value_or("");
    if (error == EWOULDBLOCK) return InUse(owner);
    if (error != 0) {
      if (owner.empty()) unlink(path.c_str());
      return Refusal("it cannot be locked: " + ErrnoText(error)).Hint("use a local disk");
    }
    // Another store's RestoreLockFile() may have removed the file since it was opened here.
    if (!IsSameFile(file.get(), path)) continue;
    lock_ = std::move(file);
    previous_owner_ = owner;
    WriteOwner(lock_.get(), absl::StrCat("pid ", getpid(), " on ", HostName(), "\n"));
    return absl::OkStatus();
  }
  return InUse("");
}

absl::Status StateFolder::InUse(absl::string_view owner) const {
  return Refusal("another store is using it")
      .Note(owner.empty() ? "" : "that store is " + Printable(absl::StripAsciiWhitespace(owner)))
      .Hint("stop that one, or give this one a folder of its own");
}

void StateFolder::RestoreLockFile() const {
  if (!lock_.valid()) return;
  if (previous_owner_.empty()) {
    unlink(PathOf(kLockFile).c_str());
  } else {
    WriteOwner(lock_.get(), previous_owner_);
  }
}

Error StateFolder::Refusal(absl::string_view why) const {
  return {absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot keep state in ", Quoted(path_), ": ", why)};
}

}  // namespace muster
