#include "server/core/permissions.h"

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
  if (request.has_hello() || joins_as_node || (request.has_status() && !of_all_jobs)) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kPermissionDenied,
               "without the store's token, a caller may only ask to join this job as a node")
      .Hint("set MUSTER_TOKEN to what `muster token` prints on the node that hosts the store");
}

void RedactForApplicant(v1::StoreStatus& status) {
  for (v1::JobStatus& job : *status.mutable_jobs()) {
    v1::JobStatus redacted;
    redacted.set_joining(job.joining());
    if (job.has_attempt() && !job.attempt().has_ending()) redacted.mutable_attempt();
    job = std::move(redacted);
  }
}

}  // namespace muster::core
