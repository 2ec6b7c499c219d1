// A file descriptor that is closed by its destructor, and a pipe made of two of them.
//
// An Fd has one owner, and can be moved but not copied. It is not thread-safe.
#pragma once

#include <utility>

#include "absl/status/statusor.h"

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
  // Returns the descriptor, which the caller must now close.
  int Release() { return std::exchange(fd_, -1); }
  void Close();

 private:
  int fd_ = -1;
};

struct Pipe {
  // Opens a pipe whose ends both close on exec.
  static absl::StatusOr<Pipe> Open();

  Fd read;
  Fd write;
};

}  // namespace muster
