// The operations with which a job's owner looks into a run of `muster run`, and steers it.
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
  if (Launchers* launchers = RequireLaunchers(operation))
    launchers->Stop(operation.call, TimeoutOf(operation.whole_request));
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
