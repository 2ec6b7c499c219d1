// The operations with which a client joins an attempt, reports on it, watches it and leaves it.
#include "absl/strings/str_cat.h"
#include "proto/problem.h"
#include "server/core/operations/handlers.h"

namespace muster::core {

void HandleJoin(Operation& operation, v1::JoinRequest& /*request*/) {
  operation.conflict = operation.job().Join(operation.call, operation.whole_request);
}

void HandleAttach(Operation& operation, v1::AttachRequest& request) {
  operation.job().Attach(operation.call, request);
}

void HandleLeave(Operation& operation, v1::Empty& /*request*/) {
  operation.job().Remove(operation.session(), v1::EXITED);
  operation.call.Succeed();
}

void HandleReportExit(Operation& operation, v1::ExitReport& request) {
  const Job::Assignment* assignment = operation.job().RequireAssignment(operation.call);
  if (assignment == nullptr) return;
  if (!assignment->ranks.Contains(request.rank())) {
    return operation.call.Fail(MakeProblem(
        v1::Problem::CONFLICT, absl::StrCat("cannot report on rank ", request.rank(),
                                            ": this client holds ", assignment->ranks.Describe())));
  }
  assignment->attempt->ReportExit(request.rank());
  operation.call.Succeed();
}

void HandleEnd(Operation& operation, v1::EndRequest& request) {
  Job& job = operation.job();
  const Job::Assignment* assignment = job.RequireAssignment(operation.call);
  if (assignment == nullptr) return;
  Attempt& attempt = *assignment->attempt;
  if (request.attempt() != attempt.spec().number) {
    return operation.call.Fail(
        MakeProblem(v1::Problem::CONFLICT,
                    absl::StrCat("cannot end attempt ", request.attempt(),
                                 ": this client belongs to attempt ", attempt.spec().number)));
  }
  job.EndAttempt(attempt, request.ending());
  job.key_waits().NotifyNow();
  // The attempt has ended, so this answers at once with its state.
  attempt.Watch(operation.call, 0, absl::ZeroDuration());
}

void HandleWatch(Operation& operation, v1::WatchRequest& request) {
  const Job::Assignment* assignment = operation.job().RequireAssignment(operation.call);
  if (assignment == nullptr) return;
  assignment->attempt->Watch(operation.call, request.seen_version(),
                             TimeoutOf(operation.whole_request));
}

void HandleNotice(Operation& operation, v1::Problem& request) {
  const Job::Assignment* assignment = operation.job().RequireAssignment(operation.call);
  if (assignment == nullptr) return;
  operation.job().SetNotice(*assignment->attempt, request);
  operation.call.Succeed();
}

void HandleReport(Operation& operation, v1::NodeReport& request) {
  operation.job().Report(operation.call, request);
}

void HandleAnswerStacks(Operation& operation, v1::StacksAnswer& request) {
  operation.job().launchers().AnswerStacks(operation.call, std::move(request));
}

void HandleAnswerLogs(Operation& operation, v1::LogsAnswer& request) {
  operation.job().launchers().AnswerLogs(operation.call, std::move(request));
}

void HandleRenew(Operation& operation, v1::RenewRequest& request) {
  operation.job().launchers().Renew(operation.call, request, TimeoutOf(operation.whole_request));
}

}  // namespace muster::core
