// A small wrapper around the part of SQLite that FolderStorage needs, which turns its errors into
// statuses.
//
// FolderStorage owns the Database. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

struct sqlite3;
struct sqlite3_stmt;

namespace muster {

// An open database. Its methods fail with these codes:
// - kResourceExhausted for a full disk, a disk quota or a limit on file size;
// - kDataLoss for a damaged database;
// - kUnavailable if another process has locked it;
// - kInternal for anything else.
class Database {
 public:
  using Value = std::variant<int64_t, absl::string_view>;

  // One row of a query's result. What Bytes() returns is valid until the next row.
  class Result {
   public:
    explicit Result(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Number(int column) const;
    absl::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<Database> Open(const std::string& path);

  // Runs one statement, and calls `on_row` for each row of its result. `sql` must be a string
  // literal, because the compiled statement is cached by its address.
  absl::Status Run(const char* sql, std::initializer_list<Value> parameters = {},
                   const std::function<void(const Result&)>& on_row = nullptr);
  // Runs a query, and returns the first column of its last row, or zero if it has no rows.
  absl::StatusOr<int64_t> Number(const char* sql);
  // Sets whether closing the database copies its write-ahead log into the main file. By default it
  // does.
  void SetCheckpointOnClose(bool checkpoint);
  // Returns whether the last statement failed in fsync, after all its writes had been accepted.
  bool sync_failed() const { return sync_failed_; }

 private:
  struct Closer {
    void operator()(sqlite3* handle) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  absl::Status StatusOf(int code) const;
  int ErrnoOf(int code) const;

  std::unique_ptr<sqlite3, Closer> handle_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
  bool sync_failed_ = false;
};

}  // namespace muster
