#include "server/core/common/options.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/token.h"

namespace muster::core {

bool Options::IsAuxiliary(const std::string& job) const {
  return !auxiliary_job_suffix.empty() && absl::StrContains(job + "/", auxiliary_job_suffix + "/");
}

absl::Status Options::CheckServes(const std::string& job, bool applicant) const {
  if (IsPartOfJob(job, owner_job)) return absl::OkStatus();
  return Error(absl::StatusCode::kFailedPrecondition,
               absl::StrCat("that port belongs to ",
                            applicant ? "another job" : "job " + Quoted(owner_job), ", not ",
                            Quoted(job)))
      .Note("a node of that job hosts the store there, for its own job alone")
      .Hint("give each job its own port, or run `muster serve`, which serves any number");
}

absl::Status Options::CheckRoomFor(uint64_t members) const {
  if (members > limits.connections) {
    return Error(absl::StatusCode::kResourceExhausted,
                 absl::StrCat("a world of ", Count(members, "member"),
                              " would pass the store's limit of ",
                              Count(limits.connections, "connection")))
        .Hint("raise `muster serve --max-connections`");
  }
  const uint64_t needed = members + kReservedFiles;
  if (needed <= file_limit) return absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               absl::StrCat("the store needs ", needed, " open files for ",
                            Count(members, "member"), ", but its hard limit is ", file_limit))
      .Hint(absl::StrCat("start the store after `ulimit -n ", needed,
                         "` (as root), or with systemd's LimitNOFILE=", needed));
}

absl::Status TooManyWaits(uint64_t limit) {
  return Error(absl::StatusCode::kResourceExhausted,
               absl::StrCat("this connection has reached the limit of ", Count(limit, "request"),
                            " under way"))
      .Hint("wait for several keys in one request, or raise `muster serve --max-waits`");
}

}  // namespace muster::core
