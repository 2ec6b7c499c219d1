#include "server/storage/storage.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/text.h"
#include "base/this_host.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDatabaseFile = "muster.db";
constexpr const char* kLogFile = "muster.db-wal";
// SQLite takes a log that is damaged or missing for one that was cut short by a crash, and drops
// the rest of it in silence. This file says how far the log had come. It is written after each
// commit and never synced, so it may lag but never leads.
constexpr const char* kMarkFile = "last-commit";
// The store holds a lock on this file, which names its pid and host. A lock on the folder would not
// do, since NFS keeps that within one host.
constexpr const char* kLockFile = "lock";
constexpr size_t kOwnerBytesMax = 4096;
constexpr int kLockTriesMax = 10;
constexpr const char* kReserveFile = "reserve";
// "MSTR".
constexpr int64_t kApplicationId = 0x4d535452;
constexpr off_t kReserveBytes = off_t{4} << 20;
constexpr off_t kSpareBytes = off_t{1} << 20;
// Of 256 pages each, which fit the reserve.
constexpr int kVacuumStepsMax = 64;

// Returns the number of commits that the mark file shows, or zero.
int64_t ReadMark(const std::string& path) {
  const std::vector<std::string> words = absl::StrSplit(ReadFile(path, 100).value_or(""), ' ');
  int64_t commits = 0;
  return words.size() == 2 && absl::SimpleAtoi(words[0], &commits) ? commits : 0;
}

bool IsSameFile(int fd, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(fd, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

// A failure, as on a full disk, costs only the name in another store's error.
void WriteOwner(int lock, absl::string_view text) {
  if (pwrite(lock, text.data(), text.size(), 0) < 0) text = "";
  // Other hosts see it only once it is synced.
  if (ftruncate(lock, static_cast<off_t>(text.size())) == 0) fsync(lock);
}

int64_t Checksum(const core::RecordId& id, absl::string_view value) {
  const std::string head = absl::StrCat(static_cast<int>(id.kind), " ", id.job.size(), " ",
                                        id.name.size(), " ", id.job, id.name);
  const uLong sum = crc32_z(0, reinterpret_cast<const Bytef*>(head.data()), head.size());
  if (value.empty()) return static_cast<int64_t>(sum);
  return static_cast<int64_t>(
      crc32_z(sum, reinterpret_cast<const Bytef*>(value.data()), value.size()));
}

uintmax_t SizeOf(const std::string& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

Error Refusal(const std::string& folder, absl::string_view why) {
  return {absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot keep state in ", Quoted(folder), ": ", why)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Storage>> Storage::Open(const std::string& folder) {
  std::unique_ptr<Storage> storage(new Storage(folder));
  MUSTER_RETURN_IF_ERROR(storage->MakeFolder());
  MUSTER_RETURN_IF_ERROR(storage->Lock());
  const absl::Status status = storage->Inspect();
  if (status.ok()) return storage;
  if (absl::IsDataLoss(status)) return storage->Damaged(status.message());
  if (absl::IsUnavailable(status)) return storage->InUse("");
  if (absl::IsFailedPrecondition(status)) return status;
  return Refusal(folder, status.message()).Hint("check the folder's owner, and its disk");
}

Storage::~Storage() {
  database_.reset();
  const bool used = mark_.valid();
  if (used || !lock_.valid()) return;
  if (previous_owner_.empty()) {
    unlink(PathOf(kLockFile).c_str());
  } else {
    WriteOwner(lock_.get(), previous_owner_);
  }
}

std::string Storage::PathOf(absl::string_view file) const {
  // So that SQLite cannot take a folder called "file:x" for a URI.
  return absl::StrCat(folder_.starts_with('/') ? "" : "./", folder_, "/", file);
}

absl::Status Storage::Damaged(absl::string_view cause) const {
  return Refusal(folder_, "what it holds is damaged")
      .Note(Printable(cause))
      .Hint("nothing was changed; restore the folder from a copy, or move it aside to start empty");
}

absl::Status Storage::MakeFolder() const {
  std::error_code error;
  if (fs::create_directories(folder_, error)) {
    fs::permissions(folder_, fs::perms::owner_all, error);
    fsync(Fd(open(PathOf("..").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
  }
  const Fd folder(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid() || faccessat(folder.get(), ".", W_OK, AT_EACCESS) != 0) {
    return Refusal(folder_, ErrnoText(errno == ENOENT && error ? error.value() : errno))
        .Hint("name a folder that this user may write to");
  }
  return absl::OkStatus();
}

absl::Status Storage::Lock() {
  const std::string path = PathOf(kLockFile);
  for (int tries = 0; tries < kLockTriesMax; ++tries) {
    Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file.valid()) {
      return Refusal(folder_, ErrnoText(errno)).Hint("check the folder's owner, and its disk");
    }
    const int error = flock(file.get(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    const std::string owner = muster::ReadAll(file.get(), path, kOwnerBytesMax).value_or("");
    if (error == EWOULDBLOCK) return InUse(owner);
    if (error != 0) {
      if (owner.empty()) unlink(path.c_str());
      return Refusal(folder_, "it cannot be locked: " + ErrnoText(error)).Hint("use a local disk");
    }
    // A store that did not use the folder after all may have removed the file since it was opened.
    if (!IsSameFile(file.get(), path)) continue;
    lock_ = std::move(file);
    previous_owner_ = owner;
    WriteOwner(lock_.get(), absl::StrCat("pid ", getpid(), " on ", HostName(), "\n"));
    return absl::OkStatus();
  }
  return InUse("");
}

absl::Status Storage::InUse(absl::string_view owner) const {
  return Refusal(folder_, "another store is using it")
      .Note(owner.empty() ? "" : "that store is " + Printable(absl::StripAsciiWhitespace(owner)))
      .Hint("stop that one, or give this one a folder of its own");
}

absl::Status Storage::Inspect() {
  const int64_t marked = ReadMark(PathOf(kMarkFile));
  const bool has_log = SizeOf(PathOf(kLogFile)) > 0;
  // Checked first, since SQLite would delete the log.
  if (SizeOf(PathOf(kDatabaseFile)) == 0) {
    if (marked == 0 && !has_log) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(kDatabaseFile, " is missing or empty"));
  }
  MUSTER_ASSIGN_OR_RETURN(database_, Database::Open(PathOf(kDatabaseFile)));
  Database& database = *database_;
  database.SetTidyOnClose(!has_log);
  MUSTER_RETURN_IF_ERROR(database.Run("PRAGMA locking_mode = EXCLUSIVE"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t application, database.Number("PRAGMA application_id"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t format, database.Number("PRAGMA user_version"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t tables,
                          database.Number("SELECT count(*) FROM sqlite_master"));
  has_tables_ = tables > 0;
  if (has_tables_ && application != kApplicationId) {
    return absl::DataLossError(absl::StrCat(kDatabaseFile, " is another program's database"));
  }
  if (format > kStateFormat) {
    return Refusal(folder_, "a newer muster has used it")
        .Note(absl::StrCat("it has format ", format, ", and this muster knows ", kStateFormat))
        .Hint("nothing was changed; run the newer muster, or name another folder");
  }
  std::string finding;
  MUSTER_RETURN_IF_ERROR(database.Run(
      "PRAGMA integrity_check(1)", {},
      [&finding](const Database::Result& row) { finding = std::string(row.Bytes(0)); }));
  if (finding != "ok") return absl::DataLossError(finding);
  if (has_tables_) {
    MUSTER_ASSIGN_OR_RETURN(commits_, database.Number("SELECT commits FROM progress"));
  }
  if (commits_ >= marked) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("it holds ", commits_, " of ", marked, " commits, so ",
                                          kLogFile, " is damaged or missing; deleting ", kMarkFile,
                                          " accepts the loss"));
}

absl::StatusOr<std::vector<core::Record>> Storage::ReadAll() {
  std::vector<core::Record> records;
  if (!has_tables_ || !database_) return records;
  std::string mismatch;
  const absl::Status status = database_->Run(
      "SELECT kind, job, name, value, checksum FROM records", {}, [&](const Database::Result& row) {
        core::RecordId id = {static_cast<core::RecordKind>(row.Number(0)),
                             std::string(row.Bytes(1)), std::string(row.Bytes(2))};
        if (Checksum(id, row.Bytes(3)) != row.Number(4)) {
          mismatch = absl::StrCat("record ", Quoted(id.name), " in job ", Quoted(id.job),
                                  " fails its checksum");
        }
        records.push_back({std::move(id), std::string(row.Bytes(3))});
      });
  if (!status.ok()) return Damaged(status.message());
  if (!mismatch.empty()) return Damaged(mismatch);
  return records;
}

void Storage::ReleaseReserve() const {
  [[maybe_unused]] const int released = ftruncate(reserve_.get(), 0);
}

bool Storage::RegainReserve() {
  // Under a limit on file size, the reserve can be had even though the database cannot grow.
  bool database_is_full = false;
  for (int step = 0; database_ && step < kVacuumStepsMax; ++step) {
    database_is_full = absl::IsResourceExhausted(database_->Run("PRAGMA wal_checkpoint(TRUNCATE)"));
    if (database_->Number("PRAGMA freelist_count").value_or(0) == 0 ||
        !database_->Run("PRAGMA incremental_vacuum(256)").ok()) {
      break;
    }
  }
  if (!database_is_full && posix_fallocate(reserve_.get(), 0, kReserveBytes + kSpareBytes) == 0 &&
      fsync(reserve_.get()) == 0 && ftruncate(reserve_.get(), kReserveBytes) == 0) {
    return true;
  }
  ReleaseReserve();
  return false;
}

absl::Status Storage::Commit(const std::vector<core::Record>& records) {
  const bool is_first = !reserve_.valid();
  absl::Status status = is_first ? Create() : absl::OkStatus();
  if (status.ok()) status = Write(records);
  if (status.ok()) {
    if (is_first) RegainReserve();
    has_tables_ = has_current_format_ = true;
    ++commits_;
    WriteMark();
    return status;
  }
  const bool left_in_log = has_tables_ && database_ && database_->sync_failed();
  if (database_) database_->Run("ROLLBACK").IgnoreError();  // SQLite has often done so itself.
  if (absl::IsResourceExhausted(status) && left_in_log && !OverwriteFailedCommit()) {
    status = absl::InternalError(status.message());
  }
  return {absl::IsResourceExhausted(status) ? status.code() : absl::StatusCode::kInternal,
          absl::StrCat("the store cannot write its state to ", Quoted(folder_), ": ",
                       status.message())};
}

bool Storage::OverwriteFailedCommit() {
  ReleaseReserve();
  const absl::Status status = Write({});
  if (status.ok()) {
    ++commits_;
    return true;
  }
  // An empty commit does no harm if it comes back.
  const bool written = absl::IsResourceExhausted(status) && database_->sync_failed();
  database_->Run("ROLLBACK").IgnoreError();
  return written;
}

absl::Status Storage::Create() {
  const auto create = [this](const char* file) {
    return Fd(open(PathOf(file).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  };
  if (!database_) {
    // SQLite gives its log the permissions of this file.
    create(kDatabaseFile);
    MUSTER_ASSIGN_OR_RETURN(database_, Database::Open(PathOf(kDatabaseFile)));
    MUSTER_RETURN_IF_ERROR(database_->Run("PRAGMA auto_vacuum = INCREMENTAL"));
  }
  database_->SetTidyOnClose(true);
  for (const char* setting :
       {"PRAGMA locking_mode = EXCLUSIVE", "PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL",
        "PRAGMA secure_delete = OFF", "PRAGMA temp_store = MEMORY",
        "PRAGMA journal_size_limit = 67108864"}) {
    MUSTER_RETURN_IF_ERROR(database_->Run(setting));
  }
  mark_ = create(kMarkFile);
  if (mark_.valid()) reserve_ = create(kReserveFile);
  if (!reserve_.valid()) return absl::InternalError(ErrnoText(errno));
  unlink(PathOf(kReserveFile).c_str());
  return absl::OkStatus();
}

absl::Status Storage::Write(const std::vector<core::Record>& records) {
  Database& database = *database_;
  MUSTER_RETURN_IF_ERROR(database.Run("BEGIN"));
  // Format 2 only adds a kind of record, so this is all that an older folder needs.
  static_assert(kStateFormat == 2);
  if (!has_current_format_) MUSTER_RETURN_IF_ERROR(database.Run("PRAGMA user_version = 2"));
  if (!has_tables_) {
    static_assert(kApplicationId == 1297306706);
    for (const char* statement :
         {"PRAGMA application_id = 1297306706",
          "CREATE TABLE records (kind INTEGER, job BLOB, name BLOB, checksum INTEGER, value BLOB,"
          " UNIQUE (kind, job, name))",
          "CREATE TABLE progress AS SELECT 0 AS commits"}) {
      MUSTER_RETURN_IF_ERROR(database.Run(statement));
    }
  }
  for (const auto& [id, value] : records) {
    const auto kind = static_cast<int64_t>(id.kind);
    MUSTER_RETURN_IF_ERROR(
        value ? database.Run("INSERT INTO records VALUES (?, ?, ?, ?, ?)"
                             " ON CONFLICT (kind, job, name) DO UPDATE"
                             " SET checksum = excluded.checksum, value = excluded.value",
                             {kind, id.job, id.name, Checksum(id, *value), *value})
              : database.Run("DELETE FROM records WHERE kind = ? AND job = ? AND name = ?",
                             {kind, id.job, id.name}));
  }
  MUSTER_RETURN_IF_ERROR(database.Run("UPDATE progress SET commits = ?", {commits_ + 1}));
  return database.Run("COMMIT");
}

void Storage::WriteMark() {
  const std::string text = absl::StrFormat("%019d %010d\n", commits_, getpid());
  // A mark that lags costs nothing but a check.
  [[maybe_unused]] const ssize_t written = pwrite(mark_.get(), text.data(), text.size(), 0);
}

}  // namespace muster
