// Counts the bytes that a job, or the whole store, holds for its clients, against a limit.
//
//   MUSTER_RETURN_IF_ERROR(quota.CheckFits(value.size()));
//   Reservation reservation(quota, value.size());
//
// The Context owns the store's quota, and each Job owns its own. A quota must outlive its
// reservations. Only the thread that calls the Store may use it.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "base/limits.h"

namespace muster::core {

// Returns how many of the `bytes` of a wait or a reply need room in a quota. A small one needs
// none, so that it works even when the quota is full.
inline uint64_t BytesIfLarge(uint64_t bytes) { return bytes > kSmallBytes ? bytes : 0; }

class Quota {
 public:
  // Makes the store's quota.
  explicit Quota(uint64_t limit) : limit_(limit) {}
  // Makes a job's quota. What counts against it counts against `store` too.
  Quota(Quota& store, std::string job, uint64_t limit)
      : store_(&store), job_(std::move(job)), limit_(limit) {}
  Quota(const Quota&) = delete;
  Quota& operator=(const Quota&) = delete;

  // Fails if `more` bytes would pass this limit or the store's. Zero bytes always fit.
  absl::Status CheckFits(uint64_t more) const;
  uint64_t bytes() const { return bytes_; }
  // Returns the store's quota if this is a job's, and otherwise null.
  const Quota* parent() const { return store_; }

 private:
  friend class Reservation;

  Quota* const store_ = nullptr;
  const std::string job_;
  const uint64_t limit_;
  uint64_t bytes_ = 0;
};

// Bytes that count against a quota for as long as this object exists. Making or growing one never
// fails, so call Quota::CheckFits() first.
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
