// Counts the bytes that a job, or the whole store, holds for its clients.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace muster::core {

class Account {
 public:
  // The store's.
  explicit Account(uint64_t limit) : limit_(limit) {}
  // A job's, which counts towards `store` too.
  Account(Account& store, std::string job, uint64_t limit)
      : store_(&store), job_(std::move(job)), limit_(limit) {}
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;

  // Fails if `more` bytes would pass a limit. Zero always fits.
  absl::Status CheckRoom(uint64_t more) const;
  uint64_t bytes() const { return bytes_; }

 private:
  friend class Charge;

  Account* const store_ = nullptr;
  const std::string job_;
  const uint64_t limit_;
  uint64_t bytes_ = 0;
};

// Bytes that count against an account for as long as this exists. It is never refused.
class Charge {
 public:
  explicit Charge(Account& account, uint64_t bytes = 0) : account_(account) { Set(bytes); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { Set(0); }

  void Set(uint64_t bytes);
  uint64_t bytes() const { return bytes_; }
  Account& account() const { return account_; }

 private:
  Account& account_;
  uint64_t bytes_ = 0;
};

}  // namespace muster::core
