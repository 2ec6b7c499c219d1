// An owned file descriptor, and whole-file reads and writes.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd() { Close(); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }
  void Close();

 private:
  int fd_ = -1;
};

struct Pipe {
  // Both ends close on exec.
  static absl::StatusOr<Pipe> Open();

  Fd read;
  Fd write;
};

// Reads to the end, or fails past `bytes_max`. `name` is for errors.
absl::StatusOr<std::string> ReadAll(int fd, absl::string_view name, size_t bytes_max);
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t bytes_max = size_t{64} << 20);

// Blocks until all is written. Returns false, with errno set, on failure.
bool WriteAll(int fd, absl::string_view bytes);

// Writes a regular file whole or not at all, by renaming a draft over it. A file that exists keeps
// its mode, owner and access list. Where its group cannot be kept, the group loses its access.
absl::Status ReplaceFile(const std::string& path, absl::string_view bytes);

}  // namespace muster
