#include "server/core/sessions/permissions.h"

#include "base/error.h"

namespace muster::core {

absl::Status CheckPermitted(const Options& options, const Rights& rights, const std::string& job,
                            const v1::Request& request) {
  const bool of_all_jobs = request.status().all_jobs();
  if (!rights.applicant) {
    // The status of all jobs shows those that the rights cover.
    if (of_all_jobs || rights.Covers(job)) return absl::OkStatus();
    return OutsideTokensJob(rights.job, job);
  }
  MUSTER_RETURN_IF_ERROR(options.CheckServes(job, /*applicant=*/true));
  const bool joins_as_node = request.has_join() && !request.join().has_restore() &&
                             request.join().world().unit() == v1::World::NODES &&
                             request.join().world().min() > 0;
  const bool waits_as_spare = request.has_renew() && !request.renew().has_attempt_id();
  if (request.has_hello() || joins_as_node || waits_as_spare ||
      (request.has_status() && !of_all_jobs)) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kPermissionDenied,
               "without the store's token, a caller may only ask to join this job as a node")
      .Hint("set MUSTER_TOKEN to what `muster token` prints on the node that hosts the store");
}

}  // namespace muster::core
