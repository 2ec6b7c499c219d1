#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "absl/status/status.h"
#include "base/limits.h"

namespace muster::core {

struct Options {
  // Tells this store from any other, and from itself before a restart.
  std::string store_id;
  // Seeds the random part of run ids.
  uint64_t seed = 0;
  // For callers that give no size. Zero means that they must.
  uint32_t default_world_size = 0;
  // If set, the store serves only this job, and those whose names are its name, a slash and more.
  std::string owner_job = {};
  // How many files the process may open.
  uint64_t file_limit = std::numeric_limits<uint64_t>::max();
  StoreLimits limits = {};
  // Whether a journal takes the changes.
  bool durable = false;
  // For Membership.token.
  std::string member_token = {};
  // Stands for the owner's token, and does not show it.
  std::string token_id = {};
  // Returns random hexadecimal digits that callers cannot guess. If it is empty, the seed gives
  // them, so that a simulation can be repeated.
  std::function<std::string(size_t digits)> make_secret = nullptr;

  // A reply may repeat one value many times, so the limit on what is held does not bound it.
  uint64_t reply_bytes_max() const {
    return std::min<uint64_t>(
        {durable ? kRecordBytesMax : kReplyBytesMax, limits.job_bytes, limits.bytes});
  }
  // An applicant is not told whose store this is.
  absl::Status CheckServes(const std::string& job, bool applicant) const;
  // Refuses a world of `members` connections if the limits could never hold it.
  absl::Status CheckRoomFor(uint64_t members) const;
};

absl::Status TooManyWaits(uint64_t limit);

}  // namespace muster::core
