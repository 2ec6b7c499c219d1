#include "launcher/shared_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace muster::launcher {
namespace {

constexpr std::string_view kFirstLine = "muster store\n";

}  // namespace

SharedFile::~SharedFile() {
  // Removing it would let one node lock the old file and another a new one.
  if (written_) std::ignore = ftruncate(file_.get(), 0);
}

absl::Status SharedFile::Fault(absl::string_view doing) const {
  return UsageError(absl::StrCat("cannot ", doing, " ", Quoted(path_), ": ", ErrnoText(errno)))
      .Hint("name a file in a folder that all the nodes can write, on a file system with locks");
}

absl::StatusOr<std::optional<SharedFile::Entry>> SharedFile::Read() {
  file_ = Fd(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file_.valid()) return Fault("open");
  const std::string text = ReadAll(file_.get(), path_, kTextBytesMax).value_or("something else");
  if (!text.starts_with(kFirstLine) && !kFirstLine.starts_with(text)) {
    return UsageError(Quoted(path_) + " was not written by muster, so it is left alone")
        .Hint("name a file that does not exist yet");
  }
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  uint32_t port = 0;
  if (lines.size() != 5 || !absl::SimpleAtoi(lines[2], &port)) return std::nullopt;
  return Entry{lines[1], static_cast<uint16_t>(port), absl::StrSplit(lines[3], ' ')};
}

absl::StatusOr<bool> SharedFile::Lock() {
  if (flock(file_.get(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return Fault("lock");
}

absl::Status SharedFile::Write(const Entry& entry) {
  written_ = true;
  const std::string text = absl::StrCat(std::string(kFirstLine), entry.identity, "\n", entry.port,
                                        "\n", absl::StrJoin(entry.addresses, " "), "\n");
  const int fd = file_.get();
  if (ftruncate(fd, 0) != 0 || lseek(fd, 0, SEEK_SET) != 0 || !WriteAll(fd, text) ||
      fsync(fd) != 0) {
    return Fault("write");
  }
  return absl::OkStatus();
}

}  // namespace muster::launcher
