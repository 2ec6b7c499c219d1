// The little of SQLite that the journal needs, with statuses for errors.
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

// A full disk, a quota or a limit on file size is kResourceExhausted, damage is kDataLoss, a
// database that another process has locked is kUnavailable, and anything else is kInternal.
class Database {
 public:
  using Value = std::variant<int64_t, absl::string_view>;

  // One row of a result. Its bytes last until the next row.
  class Result {
   public:
    explicit Result(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Number(int column) const;
    absl::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<Database> Open(const std::string& path);

  // `sql` is one statement, and a literal: it is compiled once.
  absl::Status Run(const char* sql, std::initializer_list<Value> parameters = {},
                   const std::function<void(const Result&)>& on_row = nullptr);
  // The first column of the last row.
  absl::StatusOr<int64_t> Number(const char* sql);
  // Whether closing it folds its log into the main file, which it does unless told.
  void SetTidyOnClose(bool tidy);
  // Whether the last statement failed in fsync, after all its writes had been accepted.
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
