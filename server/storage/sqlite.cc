#include "server/storage/sqlite.h"

#include <sqlite3.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace muster {

int64_t Database::Result::Number(int column) const {
  return sqlite3_column_int64(statement_, column);
}

absl::string_view Database::Result::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {bytes != nullptr ? bytes : "",
          static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Database::Closer::operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }

void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::StatusOr<Database> Database::Open(const std::string& path) {
  sqlite3* handle = nullptr;
  const int code =
      sqlite3_open_v2(path.c_str(), &handle,
                      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  Database database;
  database.handle_.reset(handle);
  MUSTER_RETURN_IF_ERROR(database.StatusOf(code));
  sqlite3_extended_result_codes(handle, 1);
  return database;
}

absl::Status Database::Run(const char* sql, std::initializer_list<Value> parameters,
                           const std::function<void(const Result&)>& on_row) {
  auto& compiled = statements_[sql];
  if (compiled == nullptr) {
    sqlite3_stmt* fresh = nullptr;
    MUSTER_RETURN_IF_ERROR(StatusOf(sqlite3_prepare_v2(handle_.get(), sql, -1, &fresh, nullptr)));
    compiled.reset(fresh);
  }
  sqlite3_stmt* const statement = compiled.get();
  int code = SQLITE_OK;
  for (int index = 0; const Value& parameter : parameters) {
    if (code != SQLITE_OK) break;
    if (const auto* bytes = std::get_if<absl::string_view>(&parameter)) {
      code = sqlite3_bind_blob64(statement, ++index, bytes->empty() ? "" : bytes->data(),
                                 bytes->size(), SQLITE_STATIC);
    } else {
      code = sqlite3_bind_int64(statement, ++index, std::get<int64_t>(parameter));
    }
  }
  while (code == SQLITE_OK || code == SQLITE_ROW) {
    code = sqlite3_step(statement);
    if (code == SQLITE_ROW && on_row) on_row(Result(statement));
  }
  sync_failed_ = code == SQLITE_IOERR_FSYNC;
  absl::Status status = StatusOf(code);
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  return status;
}

absl::StatusOr<int64_t> Database::Number(const char* sql) {
  int64_t number = 0;
  MUSTER_RETURN_IF_ERROR(Run(sql, {}, [&number](const Result& row) { number = row.Number(0); }));
  return number;
}

void Database::SetCheckpointOnClose(bool checkpoint) {
  sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, checkpoint ? 0 : 1, nullptr);
}

int Database::ErrnoOf(int code) const {
  if (code != SQLITE_IOERR_WRITE && code != SQLITE_IOERR_FSYNC) {
    return sqlite3_system_errno(handle_.get());
  }
  // After a failed COMMIT, sqlite3_system_errno() is zero or stale, but each file remembers its own
  // last error. The write-ahead log is asked first, since a commit writes only there.
  for (const int which : {SQLITE_FCNTL_JOURNAL_POINTER, SQLITE_FCNTL_FILE_POINTER}) {
    sqlite3_file* file = nullptr;
    sqlite3_file_control(handle_.get(), "main", which, static_cast<void*>(&file));
    if (file == nullptr || file->pMethods == nullptr) continue;
    int error = 0;
    file->pMethods->xFileControl(file, SQLITE_FCNTL_LAST_ERRNO, &error);
    if (error != 0) return error;
  }
  return sqlite3_system_errno(handle_.get());
}

absl::Status Database::StatusOf(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  const int error = ErrnoOf(code);
  if (code == SQLITE_FULL) return absl::ResourceExhaustedError("the disk is full");
  if (code == SQLITE_TOOBIG) return absl::ResourceExhaustedError("a record would pass 1 GB");
  // A disk quota or a limit on file size counts as a full disk. NFS reports all three only at
  // fsync.
  if ((code == SQLITE_IOERR_WRITE || code == SQLITE_IOERR_FSYNC) &&
      (error == EDQUOT || error == EFBIG || error == ENOSPC)) {
    return absl::ResourceExhaustedError(ErrnoText(error));
  }
  const int primary = code & 0xff;
  const std::string text = sqlite3_errmsg(handle_.get());
  if (primary == SQLITE_BUSY) return absl::UnavailableError(text);
  if (primary == SQLITE_CORRUPT || primary == SQLITE_NOTADB || primary == SQLITE_ERROR) {
    return absl::DataLossError(text);
  }
  return absl::InternalError(error == 0 ? text : absl::StrCat(text, ": ", ErrnoText(error)));
}

}  // namespace muster
