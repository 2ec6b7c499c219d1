#include "discovery/rendezvous_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"

namespace muster::discovery {
namespace {

constexpr std::string_view kFirstLine = "muster store\n";
constexpr absl::Duration kTouchInterval = absl::Seconds(1);
// A file counts as abandoned once it has not changed for this long. That is several touches, since
// some file systems keep times in whole seconds, and a busy one answers late.
constexpr absl::Duration kStaleTime = absl::Seconds(5);
// Each node that dies while it takes over the file uses up one claim number.
constexpr int kClaimsMax = 100;

// How long after a touch the store may still act. It is less than kStaleTime by one touch.
constexpr absl::Duration kAuthorityTime = absl::Seconds(4);

// Starts a thread that calls `touch` every second, until that returns false.
std::jthread KeepTouching(std::function<bool()> touch) {
  return std::jthread([touch = std::move(touch)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stopped.wait_for(lock, stop, absl::ToChronoMilliseconds(kTouchInterval), [&stop] {
      return stop.stop_requested();
    }) && touch()) {
    }
  });
}

}  // namespace

void RendezvousFile::Observation::Update(Snapshot latest) {
  if (since == absl::InfiniteFuture() || latest != snapshot) since = Now();
  snapshot = std::move(latest);
}

bool RendezvousFile::Observation::IsStale() const { return Now() - since >= kStaleTime; }

RendezvousFile::Snapshot RendezvousFile::TakeSnapshot(int fd) {
  struct stat status {};
  fstat(fd, &status);
  return {ReadAll(fd, "the file", kTextBytesMax).value_or("something else"),
          absl::TimeFromTimespec(status.st_mtim)};
}

std::optional<RendezvousFile::Snapshot> RendezvousFile::TakeSnapshot(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file.valid()) return std::nullopt;
  return TakeSnapshot(file.get());
}

RendezvousFile::~RendezvousFile() {
  DropClaim();
  // The file is emptied rather than removed. Otherwise one node could lock the old file, and
  // another a new one of the same name.
  if (!written_.empty() && written_.starts_with(TakeSnapshot(path_).value_or(Snapshot()).text)) {
    std::ignore = ftruncate(file_.get(), 0);
  }
}

absl::Status RendezvousFile::FileError(absl::string_view doing) const {
  return UsageError(absl::StrCat("cannot ", doing, " ", Quoted(path_), ": ", ErrnoText(errno)))
      .Hint("name a file in a folder that all the nodes can write, on a file system with locks");
}

absl::StatusOr<std::optional<RendezvousFile::Entry>> RendezvousFile::Read() {
  DropClaim();
  file_ = Fd(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file_.valid()) return FileError("open");
  observed_.Update(TakeSnapshot(file_.get()));
  const std::string& text = observed_.snapshot.text;
  if (!text.starts_with(kFirstLine) && !kFirstLine.starts_with(text)) {
    return UsageError(Quoted(path_) + " was not written by muster, so it is left alone")
        .Hint("name a file that does not exist yet");
  }
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  uint32_t port = 0;
  names_store_ = lines.size() >= 5 && absl::SimpleAtoi(lines[2], &port);
  if (!names_store_) return std::nullopt;
  return Entry{lines[1], static_cast<uint16_t>(port), absl::StrSplit(lines[3], ' '), lines[4]};
}

absl::StatusOr<bool> RendezvousFile::Lock() {
  if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return FileError("lock");
    // A host that is paused keeps its lock, but stops touching the file.
    if (!LooksAbandoned()) return false;
  }
  // The caller may have spent seconds trying to reach the store since Read(), so look at the file
  // again.
  if (Snapshot latest = TakeSnapshot(path_).value_or(Snapshot());
      latest.text == observed_.snapshot.text) {
    observed_.Update(std::move(latest));
  }
  if (names_store_ && !observed_.IsStale()) {
    // If the file was touched since this node last got the lock, its host is alive and holds the
    // lock too. So locks on this file system do not hold across hosts.
    if (last_locked_ && last_locked_->text == observed_.snapshot.text &&
        last_locked_->modified != observed_.snapshot.modified) {
      locks_are_local_ = true;
    }
    last_locked_ = observed_.snapshot;
    file_.Close();
    return StoreMayBeRunning();
  }
  MUSTER_ASSIGN_OR_RETURN(const bool claimed, Claim());
  // Another node may have taken over since Read().
  if (claimed && TakeSnapshot(path_) == observed_.snapshot) return true;
  DropClaim();
  file_.Close();
  return false;
}

absl::Status RendezvousFile::StoreMayBeRunning() const {
  const std::string store = "the store that is named in " + Quoted(path_);
  if (!locks_are_local_) {
    return Error(absl::StatusCode::kUnavailable, store + " does not answer")
        .Note("a node takes over once the file has not changed for " +
              DescribeDuration(kStaleTime));
  }
  return Error(absl::StatusCode::kUnavailable, store + " is running, but cannot be reached")
      .Note("its host keeps touching the file, so this node starts no second store")
      .Note("this node could lock the file too: `flock` there does not hold across hosts")
      .Hint("check firewalls between the nodes, and that store's --allow");
}

std::string RendezvousFile::ClaimPath(int number) const {
  return absl::StrCat(path_, ".claim", number);
}

absl::StatusOr<bool> RendezvousFile::Claim() {
  // A stale claim is passed over for the next number. If it were removed instead, a second node
  // that had also found it stale could remove the new claim of that name.
  for (int number = 0; number < kClaimsMax; ++number) {
    const std::string path = ClaimPath(number);
    claim_ = Fd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (claim_.valid()) {
      claim_number_ = number;
      touch_thread_ = KeepTouching([fd = claim_.get()] {
        futimens(fd, nullptr);
        return true;
      });
      return true;
    }
    if (errno != EEXIST) break;
    claims_[number].Update(TakeSnapshot(path).value_or(Snapshot()));
    if (!claims_[number].IsStale()) return false;
  }
  return FileError("create a file beside");
}

void RendezvousFile::DropClaim() {
  touch_thread_ = {};
  if (!claim_.valid()) return;
  claim_.Close();
  unlink(ClaimPath(claim_number_).c_str());
}

absl::Status RendezvousFile::Write(const Entry& entry, std::function<void(absl::Time)> confirm) {
  confirm(Now() + kAuthorityTime);
  // If this process was frozen after Lock(), its claim went stale, and another node may have taken
  // over.
  if (TakeSnapshot(path_) != observed_.snapshot) {
    return Failure("another node took over " + Quoted(path_) + " while this one started a store")
        .Note("locks on that file system do not hold across hosts")
        .Hint("start this node again");
  }
  written_ = absl::StrCat(std::string(kFirstLine), entry.identity, "\n", entry.port, "\n",
                          absl::StrJoin(entry.addresses, " "), "\n", entry.member_token, "\n");
  const int fd = file_.get();
  if (ftruncate(fd, 0) != 0 || lseek(fd, 0, SEEK_SET) != 0 || !WriteAll(fd, written_) ||
      fsync(fd) != 0) {
    return FileError("write");
  }
  for (int stale = 0; stale < claim_number_; ++stale) unlink(ClaimPath(stale).c_str());
  DropClaim();
  touch_thread_ = KeepTouching([this, fd, confirm = std::move(confirm)] {
    const absl::Time began = Now();
    const bool touched = futimens(fd, nullptr) == 0;
    const std::optional<Snapshot> latest = TakeSnapshot(path_);
    // An error other than a missing file, as when a file server is away, may pass.
    taken_over_ = latest ? latest->text != written_ : errno == ENOENT;
    if (touched && latest && !taken_over_) confirm(began + kAuthorityTime);
    return !taken_over_;
  });
  return absl::OkStatus();
}

}  // namespace muster::discovery
