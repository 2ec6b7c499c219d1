// Counts the bytes that a job, or the whole store, holds for its clients.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace muster::core {

class Quota {
 public:
  // The store's.
  explicit Quota(uint64_t limit) : limit_(limit) {}
  // A job's, which counts towards `store` too.
  Quota(Quota& store, std::string job, uint64_t limit)
      : store_(&store), job_(std::move(job)), limit_(limit) {}
  Quota(const Quota&) = delete;
  Quota& operator=(const Quota&) = delete;

  // Fails if `more` bytes would pass a limit. Zero always fits.
  absl::Status CheckFits(uint64_t more) const;
  uint64_t bytes() const { return bytes_; }

 private:
  friend class Reservation;

  Quota* const store_ = nullptr;
  const std::string job_;
  const uint64_t limit_;
  uint64_t bytes_ = 0;
};

// Bytes that count against an account for as long as this exists. It is never refused.
class Reservation {
 public:
  explicit Reservation(Quota& quota, uint64_t bytes = 0) : quota_(quota) { Set(bytes); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { Set(0); }

  void Set(uint64_t bytes);
  uint64_t bytes() const { return bytes_; }
  Quota& quota() const { return quota_; }

 private:
  Quota& quota_;
  uint64_t bytes_ = 0;
};

}  // namespace muster::core
