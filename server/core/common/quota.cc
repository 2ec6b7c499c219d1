#include "server/core/common/quota.h"

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster::core {

absl::Status Quota::CheckFits(uint64_t more) const {
  if (more == 0) return absl::OkStatus();
  if (bytes_ + more <= limit_) return store_ ? store_->CheckFits(more) : absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               absl::StrCat(store_ ? "job " + Quoted(job_) : "the store",
                            " would pass its limit of ", FormatBytes(limit_)))
      .Note(absl::StrCat("it holds ", FormatBytes(bytes_), ", and this needs ", FormatBytes(more)))
      .Hint(store_ ? "delete keys, or raise --max-job-bytes of the `muster serve` or `muster run` "
                     "that has the store"
                   : "`muster reset` the jobs that are over, or raise `muster serve --max-bytes`");
}

void Reservation::Set(uint64_t bytes) {
  for (Quota* each = &quota_; each != nullptr; each = each->store_) {
    each->bytes_ = each->bytes_ - bytes_ + bytes;
  }
  bytes_ = bytes;
}

}  // namespace muster::core
