// The operations with which a job's owner looks into a run of `muster run`, and steers it.
#include "base/limits.h"
#include "server/core/operations/handlers.h"

namespace muster::core {
namespace {

// Returns the launchers of the request's job. If it has had none, fails the call and returns null.
Launchers* RequireLaunchers(Operation& operation) {
  const absl::StatusOr<Job*> job =
      operation.jobs.FindJobOfLaunchers(operation.job_name, operation.session().rights());
  if (job.ok()) return &(*job)->launchers();
  operation.call.Fail(job.status());
  return nullptr;
}

}  // namespace

void HandleHistory(Operation& operation, v1::HistoryRequest& request) {
  if (const Launchers* launchers = RequireLaunchers(operation)) {
    v1::Reply reply;
    *reply.mutable_history() = launchers->History(request.last());
    operation.call.Answer(std::move(reply));
  }
}

void HandleLogs(Operation& operation, v1::LogsRequest& request) {
  if (Launchers* launchers = RequireLaunchers(operation))
    launchers->AskForLogs(operation.call, request, TimeoutOf(operation.whole_request));
}

void HandleStop(Operation& operation, v1::StopRequest& /*request*/) {
  // The launchers of `muster run --check` meet in another job first.
  Job* const check = operation.jobs.Find(operation.job_name + kCheckSuffix);
  const size_t in_check =
      check == nullptr ? 0 : check->rendezvous().size() + check->CountConnectedMembers();
  Launchers* const launchers =
      in_check > 0 ? &operation.job().launchers() : RequireLaunchers(operation);
  if (launchers == nullptr) return;
  const v1::Problem dismissal =
      launchers->Stop(operation.call, TimeoutOf(operation.whole_request), in_check);
  if (check != nullptr) check->DismissJoiners(dismissal);
}

void HandleRestart(Operation& operation, v1::RestartRequest& request) {
  if (Launchers* launchers = RequireLaunchers(operation))
    launchers->Restart(operation.call, request.attempt(), TimeoutOf(operation.whole_request));
}

void HandleExclude(Operation& operation, v1::ExcludeRequest& request) {
  if (Launchers* launchers = RequireLaunchers(operation))
    launchers->Exclude(operation.call, request, TimeoutOf(operation.whole_request));
}

}  // namespace muster::core
