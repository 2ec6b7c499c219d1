// A file on a shared file system through which nodes find a store. Its host holds a lock on it, so
// a file without a lock is stale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fd.h"

namespace muster::launcher {

class SharedFile {
 public:
  struct Entry {
    std::string identity;
    uint16_t port = 0;
    std::vector<std::string> addresses;
  };

  explicit SharedFile(std::string path) : path_(std::move(path)) {}
  // Empties the file if this process wrote it.
  ~SharedFile();

  // Opens the file afresh, which is what makes NFS show another host's write. Nothing if no store
  // is named in it. A file that holds anything else is refused.
  absl::StatusOr<std::optional<Entry>> Read();
  // After Read(). Returns whether this process now holds the lock.
  absl::StatusOr<bool> Lock();
  absl::Status Write(const Entry& entry);

 private:
  absl::Status Fault(absl::string_view doing) const;

  const std::string path_;
  Fd file_;
  bool written_ = false;
};

}  // namespace muster::launcher
