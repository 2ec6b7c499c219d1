// The settings of a store's core. They are plain values, which are fixed when the Store is made.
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
  // Tells this store from any other, and from itself before a restart that lost its state.
  std::string store_id;
  // Seeds the random part of run ids, and is the term of commits. It must differ at each load.
  uint64_t seed = 0;
  // The world size for callers that give none. If it is zero, they must give one.
  uint32_t default_world_size = 0;
  // If this is set, as in a store that a node hosts, the store serves only this job and those under
  // it, such as "JOB/check".
  std::string owner_job = {};
  // How many files the process may open.
  uint64_t file_limit = std::numeric_limits<uint64_t>::max();
  StoreLimits limits = {};
  // Whether the caller saves the changes to disk.
  bool durable = false;
  // The token that members are given in Membership.token.
  std::string member_token = {};
  // A digest of the owner's token. A saved record uses it to tell whether the token has changed.
  std::string token_id = {};
  // Returns random hexadecimal digits that callers cannot guess. If it is null, they come from the
  // seed, so that a simulation can be repeated.
  std::function<std::string(size_t digits)> make_secret = nullptr;
  // A job that has this part in its name, as "llama/check" has "/check", only prepares for another
  // job. Having served one does not make the store done. If it is empty, no job is of that kind.
  std::string auxiliary_job_suffix = {};
  // A key that only records history. It does not keep its job from being idle, and ViewJob() shows
  // its value. If it is empty, no key is of that kind.
  std::string history_key = {};

  bool IsAuxiliary(const std::string& job) const;

  // Returns the size limit of one reply. A reply may repeat one value many times, so the quotas
  // alone do not bound it.
  uint64_t reply_bytes_max() const {
    return std::min<uint64_t>(
        {durable ? kRecordBytesMax : kReplyBytesMax, limits.job_bytes, limits.bytes});
  }
  // Fails if `job` is outside `owner_job`. The error does not tell an applicant whose store this
  // is.
  absl::Status CheckServes(const std::string& job, bool applicant) const;
  // Fails if the limits on connections and open files could never hold that many members.
  absl::Status CheckRoomFor(uint64_t members) const;
};

// Returns the refusal for a client that has `limit` requests under way already.
absl::Status TooManyWaits(uint64_t limit);

}  // namespace muster::core
