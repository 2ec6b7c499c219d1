#include "server/storage/folder_storage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/file_io.h"
#include "base/message_text.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDatabaseFile = "muster.db";
constexpr const char* kWalFile = "muster.db-wal";
// SQLite treats a damaged or missing write-ahead log as one that a crash cut short, and silently
// drops the commits in it. To detect that, this file holds the number of commits. It is written
// after each commit and never synced, so it may be behind the database but is never ahead.
constexpr const char* kCommitMarkerFile = "last-commit";
// This file exists while a copy is being written. A folder that has it and no state is what a
// failed copy has left, which would otherwise pass for the backup of an empty store.
constexpr const char* kUnfinishedCopyFile = "unfinished-copy";
constexpr const char* kReserveFile = "reserve";
// "MSTR" in ASCII. It marks the database as muster's.
constexpr int64_t kApplicationId = 0x4d535452;
constexpr off_t kReserveBytes = off_t{4} << 20;
constexpr off_t kHeadroomBytes = off_t{1} << 20;
// Each step frees 256 pages, which is few enough for its writes to fit in the reserve.
constexpr int kVacuumStepsMax = 64;

// Returns the number of commits in the marker file, or zero if it cannot be read.
int64_t ReadCommitMarker(const std::string& path) {
  const std::vector<std::string> words = absl::StrSplit(ReadFile(path, 100).value_or(""), ' ');
  int64_t commits = 0;
  return words.size() == 2 && absl::SimpleAtoi(words[0], &commits) ? commits : 0;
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

}  // namespace

absl::StatusOr<std::unique_ptr<FolderStorage>> FolderStorage::Open(const std::string& folder) {
  std::unique_ptr<FolderStorage> storage(new FolderStorage(folder));
  MUSTER_RETURN_IF_ERROR(storage->folder_.Create());
  MUSTER_RETURN_IF_ERROR(storage->folder_.Lock());
  const absl::Status status = storage->OpenAndVerify();
  if (status.ok()) return storage;
  if (absl::IsDataLoss(status)) return storage->Damaged(status.message());
  if (absl::IsUnavailable(status)) return storage->folder_.InUse("");
  if (absl::IsFailedPrecondition(status)) return status;
  return storage->folder_.Refusal(status.message()).Hint("check the folder's owner, and its disk");
}

FolderStorage::~FolderStorage() {
  database_.reset();
  const bool used = commit_marker_.valid();
  if (!used) folder_.RestoreLockFile();
}

absl::Status FolderStorage::OpenAndVerify() {
  const int64_t marked = ReadCommitMarker(folder_.PathOf(kCommitMarkerFile));
  const bool has_wal = SizeOf(folder_.PathOf(kWalFile)) > 0;
  // This is checked before SQLite opens the database, since it would delete the write-ahead log.
  if (SizeOf(folder_.PathOf(kDatabaseFile)) == 0) {
    if (marked == 0 && !has_wal) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(kDatabaseFile, " is missing or empty"));
  }
  MUSTER_ASSIGN_OR_RETURN(database_, Database::Open(folder_.PathOf(kDatabaseFile)));
  Database& database = *database_;
  database.SetCheckpointOnClose(!has_wal);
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
    return folder_.Refusal("a newer muster has used it")
        .Note(absl::StrCat("it has format ", format, ", and this muster knows ", kStateFormat))
        .Hint("nothing was changed; run the newer muster, or name another folder");
  }
  std::string integrity;
  MUSTER_RETURN_IF_ERROR(database.Run(
      "PRAGMA integrity_check(1)", {},
      [&integrity](const Database::Result& row) { integrity = std::string(row.Bytes(0)); }));
  if (integrity != "ok") return absl::DataLossError(integrity);
  if (has_tables_) {
    MUSTER_ASSIGN_OR_RETURN(commits_, database.Number("SELECT commits FROM progress"));
    MUSTER_ASSIGN_OR_RETURN(const Tombstones::Rowids rowids, Tombstones::Read(database));
    for (const auto& [job, rowid] : rowids) tombstones_.Add(job);
  }
  if (commits_ >= marked) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("it holds ", commits_, " of ", marked, " commits, so ",
                                          kWalFile, " is damaged or missing; deleting ",
                                          kCommitMarkerFile, " accepts the loss"));
}

absl::StatusOr<std::vector<core::Record>> FolderStorage::ReadAll() {
  std::vector<core::Record> records;
  if (!has_tables_ && access(folder_.PathOf(kUnfinishedCopyFile).c_str(), F_OK) == 0) {
    return folder_.Refusal("a copy to it did not finish, so it holds no state")
        .Hint("run `muster copy-state` again, or delete the folder to start empty");
  }
  if (!has_tables_ || !database_) return records;
  const absl::StatusOr<Tombstones::Rowids> tombstones = Tombstones::Read(*database_);
  if (!tombstones.ok()) return Damaged(tombstones.status().message());
  std::string mismatch;
  const absl::Status status =
      database_->Run("SELECT kind, job, name, value, checksum, rowid FROM records", {},
                     [&](const Database::Result& row) {
                       core::RecordId id = {static_cast<core::RecordKind>(row.Number(0)),
                                            std::string(row.Bytes(1)), std::string(row.Bytes(2))};
                       if (Checksum(id, row.Bytes(3)) != row.Number(4)) {
                         mismatch = absl::StrCat("record ", Quoted(id.name), " in job ",
                                                 Quoted(id.job), " fails its checksum");
                       }
                       if (id.kind == core::RecordKind::kTombstone ||
                           Tombstones::IsDead(*tombstones, id, row.Number(5))) {
                         return;
                       }
                       records.push_back({std::move(id), std::string(row.Bytes(3))});
                     });
  if (!status.ok()) return Damaged(status.message());
  if (!mismatch.empty()) return Damaged(mismatch);
  return records;
}

bool FolderStorage::ReleaseReserve() {
  [[maybe_unused]] const int released = ftruncate(reserve_.get(), 0);
  return true;
}

bool FolderStorage::RegainSpace() {
  // Under a limit on file size, the reserve can be allocated even though the database cannot grow,
  // so the database is checked too.
  bool database_is_full = false;
  for (int step = 0; database_ && step < kVacuumStepsMax; ++step) {
    database_is_full = absl::IsResourceExhausted(database_->Run("PRAGMA wal_checkpoint(TRUNCATE)"));
    if (database_->Number("PRAGMA freelist_count").value_or(0) == 0 ||
        !database_->Run("PRAGMA incremental_vacuum(256)").ok()) {
      break;
    }
  }
  if (!database_is_full &&
      posix_fallocate(reserve_.get(), 0, kReserveBytes + kHeadroomBytes) == 0 &&
      fsync(reserve_.get()) == 0 && ftruncate(reserve_.get(), kReserveBytes) == 0) {
    return true;
  }
  ReleaseReserve();
  return false;
}

absl::Status FolderStorage::Commit(const std::vector<core::Record>& records) {
  const bool is_first = !reserve_.valid();
  absl::Status status = is_first ? PrepareForWriting() : absl::OkStatus();
  if (status.ok()) status = Write(records);
  if (status.ok()) {
    if (is_first) RegainSpace();
    has_tables_ = has_current_format_ = true;
    ++commits_;
    WriteCommitMarker();
    return status;
  }
  const bool left_in_wal = has_tables_ && database_ && database_->sync_failed();
  if (database_) database_->Run("ROLLBACK").IgnoreError();  // SQLite may have rolled back already.
  if (absl::IsResourceExhausted(status) && left_in_wal && !OverwriteFailedCommit()) {
    status = absl::InternalError(status.message());
  }
  return WriteError(status);
}

absl::Status FolderStorage::CommitCopy(const std::vector<core::Record>& records) {
  const std::string marker = folder_.PathOf(kUnfinishedCopyFile);
  if (!Fd(open(marker.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)).valid()) {
    return folder_.Refusal(ErrnoText(errno));
  }
  MUSTER_RETURN_IF_ERROR(Commit(records));
  unlink(marker.c_str());
  return absl::OkStatus();
}

absl::Status FolderStorage::CleanSlice(bool disk_is_full) {
  if (!database_ || tombstones_.empty()) return absl::OkStatus();
  // After a checkpoint the write-ahead log starts again, so the slices do not use up the reserve.
  if (disk_is_full) database_->Run("PRAGMA wal_checkpoint(PASSIVE)").IgnoreError();
  const absl::Status status = tombstones_.PurgeSlice(*database_);
  if (status.ok()) return status;
  database_->Run("ROLLBACK").IgnoreError();
  return WriteError(status);
}

absl::Status FolderStorage::WriteError(const absl::Status& cause) const {
  return {absl::IsResourceExhausted(cause) ? cause.code() : absl::StatusCode::kInternal,
          absl::StrCat("the store cannot write its state to ", Quoted(folder_.path()), ": ",
                       cause.message())};
}

bool FolderStorage::OverwriteFailedCommit() {
  ReleaseReserve();
  const absl::Status status = Write({});
  if (status.ok()) {
    ++commits_;
    return true;
  }
  // If only its fsync failed, the empty commit has replaced the refused one, and it does no harm if
  // it reappears.
  const bool written = absl::IsResourceExhausted(status) && database_->sync_failed();
  database_->Run("ROLLBACK").IgnoreError();
  return written;
}

absl::Status FolderStorage::PrepareForWriting() {
  const auto create = [this](const char* file) {
    return Fd(
        open(folder_.PathOf(file).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  };
  if (!database_) {
    // The file is created here to make it private. SQLite gives the write-ahead log the same
    // permissions.
    create(kDatabaseFile);
    MUSTER_ASSIGN_OR_RETURN(database_, Database::Open(folder_.PathOf(kDatabaseFile)));
    MUSTER_RETURN_IF_ERROR(database_->Run("PRAGMA auto_vacuum = INCREMENTAL"));
  }
  database_->SetCheckpointOnClose(true);
  for (const char* setting :
       {"PRAGMA locking_mode = EXCLUSIVE", "PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL",
        "PRAGMA secure_delete = OFF", "PRAGMA temp_store = MEMORY",
        "PRAGMA journal_size_limit = 67108864"}) {
    MUSTER_RETURN_IF_ERROR(database_->Run(setting));
  }
  commit_marker_ = create(kCommitMarkerFile);
  if (commit_marker_.valid()) reserve_ = create(kReserveFile);
  if (!reserve_.valid()) return absl::InternalError(ErrnoText(errno));
  unlink(folder_.PathOf(kReserveFile).c_str());
  return absl::OkStatus();
}

absl::Status FolderStorage::Write(const std::vector<core::Record>& records) {
  Database& database = *database_;
  MUSTER_RETURN_IF_ERROR(database.Run("BEGIN"));
  // Formats 2 and 3 only add kinds of records, so an older folder is upgraded by setting its
  // version.
  static_assert(kStateFormat == 3);
  if (!has_current_format_) MUSTER_RETURN_IF_ERROR(database.Run("PRAGMA user_version = 3"));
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
  // Tombstones go first, because they delete only what earlier commits saved.
  for (const bool tombstones : {true, false}) {
    for (const core::Record& record : records) {
      if ((record.id.kind == core::RecordKind::kTombstone) != tombstones) continue;
      if (tombstones) tombstones_.Add(record.id.job);
      MUSTER_RETURN_IF_ERROR(WriteRecord(record));
    }
  }
  MUSTER_RETURN_IF_ERROR(database.Run("UPDATE progress SET commits = ?", {commits_ + 1}));
  return database.Run("COMMIT");
}

absl::Status FolderStorage::WriteRecord(const core::Record& record) {
  const auto& [id, value] = record;
  const auto kind = static_cast<int64_t>(id.kind);
  if (!database_) return absl::InternalError("the database is not open");
  if (!value) {
    return database_->Run("DELETE FROM records WHERE kind = ? AND job = ? AND name = ?",
                          {kind, id.job, id.name});
  }
  // An update writes fewer pages, but keeps the rowid, so a dead row would stay dead.
  return database_->Run(tombstones_.Contains(id.job)
                            ? "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?)"
                            : "INSERT INTO records VALUES (?, ?, ?, ?, ?)"
                              " ON CONFLICT (kind, job, name) DO UPDATE"
                              " SET checksum = excluded.checksum, value = excluded.value",
                        {kind, id.job, id.name, Checksum(id, *value), *value});
}

void FolderStorage::WriteCommitMarker() {
  const std::string text = absl::StrFormat("%019d %010d\n", commits_, getpid());
  // A failure is ignored, since a marker that is behind only weakens the check for lost commits.
  [[maybe_unused]] const ssize_t written =
      pwrite(commit_marker_.get(), text.data(), text.size(), 0);
}

}  // namespace muster
