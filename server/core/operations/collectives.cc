// The operations barrier, broadcast and all-gather. They differ only in their values, which
// collectives/round.cc deals with.
#include "server/core/operations/handlers.h"

namespace muster::core {

namespace {

void EnterCollective(Operation& operation, const v1::CollectiveRequest& request) {
  const Call& call = operation.call;
  Job& job = operation.job();
  uint64_t bytes = 0;
  for (const std::string& value : request.values()) bytes += value.size();
  if (const absl::Status fits = job.quota().CheckFits(bytes); !fits.ok()) return call.Fail(fits);
  if (request.has_rank()) {
    operation.conflict = job.guest_collectives().Enter(call, operation.whole_request);
    return job.NoteMixedCollectives(request.name());
  }
  const Job::Assignment* assignment = job.RequireAssignment(call);
  if (assignment == nullptr) return;
  Attempt& attempt = *assignment->attempt;
  if (const auto refusal = attempt.Refusal(assignment->ranks.first())) return call.Fail(*refusal);
  absl::StatusOr<Arrival> arrival =
      Arrival::From(call, operation.whole_request, assignment->ranks, attempt.world_size());
  if (!arrival.ok()) return call.Fail(arrival.status());
  attempt.collectives().Enter(*std::move(arrival));
  job.NoteMixedCollectives(request.name());
}

}  // namespace

void HandleBarrier(Operation& operation, v1::CollectiveRequest& request) {
  EnterCollective(operation, request);
}

void HandleBroadcast(Operation& operation, v1::CollectiveRequest& request) {
  EnterCollective(operation, request);
}

void HandleAllGather(Operation& operation, v1::CollectiveRequest& request) {
  EnterCollective(operation, request);
}

}  // namespace muster::core
