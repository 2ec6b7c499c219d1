// The operations that show a job, reset it, and open its port for PyTorch's TCPStore protocol.
#include "base/version.h"
#include "proto/messages.h"
#include "server/core/operations/handlers.h"

namespace muster::core {

namespace {

// Leaves only whether each job's nodes are joining or running. A node without a token needs to know
// that much, to tell whether it has come too late for the first rendezvous.
void RedactForApplicant(v1::StoreStatus& status) {
  for (v1::JobStatus& job : *status.mutable_jobs()) {
    v1::JobStatus redacted;
    redacted.set_joining(job.joining());
    if (job.has_attempt() && !job.attempt().has_ending()) redacted.mutable_attempt();
    job = std::move(redacted);
  }
}

}  // namespace

void HandleStatus(Operation& operation, v1::StatusRequest& request) {
  const Rights& rights = operation.session().rights();
  v1::Reply reply;
  v1::StoreStatus& status = *reply.mutable_status();
  status.set_store_id(operation.context.options.store_id);
  status.set_version(Version());
  *status.mutable_started() = ToProto(operation.context.started);
  if (operation.context.replication) {
    *status.mutable_replication() = *operation.context.replication;
    if (!rights.job.empty()) status.mutable_replication()->clear_state();
  }
  operation.jobs.AddStatus(request.all_jobs() ? nullptr : &operation.job_name, rights, status);
  if (rights.applicant) RedactForApplicant(status);
  operation.call.Answer(std::move(reply));
}

void HandleStacks(Operation& operation, v1::StacksRequest& request) {
  operation.job().launchers().AskForStacks(operation.call, request.ranks(),
                                           TimeoutOf(operation.whole_request));
}

void HandleReset(Operation& operation, v1::ResetRequest& request) {
  Job& job = operation.job();
  if (request.force()) {
    for (const LinkId link : job.torch().links()) operation.torch_connections.HangUp(link);
  }
  job.Reset(operation.call, request.force());
}

void HandleTorchPort(Operation& operation, v1::TorchPortRequest& request) {
  const Call& call = operation.call;
  if (auto refusal =
          operation.torch_connections.rank_zero_detector().Announce(operation.job_name, request)) {
    return call.Fail(*std::move(refusal));
  }
  // The core cannot open a port itself. The call is answered when PortGranted comes back.
  call.StartWaiting({.awaits_command = true});
  operation.context.effects.emplace_back(
      PortWanted{*operation.session().link(), call.id(), operation.job_name});
}

}  // namespace muster::core
