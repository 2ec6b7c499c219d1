#include "launcher/agent/restart_policy.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "proto/messages.h"

namespace muster::launcher {

v1::Proposal ProposeFailure(v1::Ending ending) {
  ending.set_outcome(v1::Ending::FAILED);
  v1::Proposal proposal;
  *proposal.mutable_ending() = std::move(ending);
  return proposal;
}

v1::Proposal ProposeDeparture(const AgentConfig& config, const v1::AttemptInfo& attempt,
                              v1::Ending ending, uint32_t count) {
  v1::Proposal proposal = ProposeFailure(std::move(ending));
  const uint32_t remaining = attempt.node_count() - std::min(count, attempt.node_count());
  const uint32_t minimum = config.join.world().min();
  // A job of one node has no spares. Whoever waits behind it is another launch.
  if (!config.is_alone()) proposal.set_spares_to_resize(minimum - std::min(minimum, remaining));
  return proposal;
}

v1::Proposal ProposeGrowth() {
  v1::Proposal proposal;
  *proposal.mutable_ending() = EndingWithCause("another node has come");
  proposal.mutable_ending()->set_outcome(v1::Ending::RESIZED);
  return proposal;
}

v1::Proposal ProposeSuccess() {
  v1::Proposal proposal;
  *proposal.mutable_ending() = EndingWithCause("every rank exited");
  proposal.mutable_ending()->set_outcome(v1::Ending::FINISHED);
  proposal.mutable_ending()->set_last(true);
  return proposal;
}

uint32_t CountUsedRestarts(const AgentConfig& config, const v1::AttemptInfo& attempt,
                           absl::Duration healthy_for) {
  if (healthy_for >= config.restarts.refill_after) return 0;
  return attempt.restart_count() -
         std::min(attempt.restart_count(), attempt.failures().refilled_restarts());
}

bool LimitRestarts(const AgentConfig& config, const v1::AttemptInfo& attempt,
                   const std::vector<v1::FailedWorker>& own_failures, v1::Proposal& proposal) {
  v1::Ending& ending = *proposal.mutable_ending();
  if (ending.outcome() != v1::Ending::FAILED || ending.last()) return false;
  ending.set_last(CountUsedRestarts(config, attempt, FromProto(proposal.healthy_for())) >=
                  config.max_restarts);
  const auto end_if_fatal = [&](const v1::FailedWorker& worker) {
    if (ending.last() || !IsWorkersFailure(ending) || worker.is_secondary() ||
        std::ranges::none_of(config.restarts.fatal_exit_codes,
                             [code = worker.exit_code()](int fatal) {
                               return fatal == code || (code < 0 && IsExitBySignal(fatal, -code));
                             })) {
      return;
    }
    ending.set_last(true);
    ending.add_details(
        absl::StrCat("rank ", worker.rank(), " exited with code ",
                     worker.exit_code() < 0 ? 128 - worker.exit_code() : worker.exit_code(),
                     ", which is among --fatal-exit-codes, so no restart follows"));
  };
  end_if_fatal(ending.failed_worker());
  for (const v1::FailedWorker& worker : own_failures) end_if_fatal(worker);
  return ending.last();
}

v1::FailureRecord CountFailure(const AgentConfig& config, const v1::AttemptInfo& attempt,
                               const v1::Proposal& proposal) {
  const absl::Duration healthy_for = FromProto(proposal.healthy_for());
  v1::FailureRecord record = attempt.failures();
  record.set_refilled_restarts(attempt.restart_count() -
                               CountUsedRestarts(config, attempt, healthy_for));
  const uint32_t earlier = healthy_for < kLongRun ? record.quick_failures() : 0;
  record.set_quick_failures(earlier + (IsWorkersFailure(proposal.ending()) ? 1 : 0));
  return record;
}

absl::Duration RestartDelay(const AgentConfig& config, const v1::AttemptInfo& attempt,
                            const v1::Proposal& proposal) {
  constexpr uint32_t kDoublingsMax = 30;
  const uint32_t failures = CountFailure(config, attempt, proposal).quick_failures();
  if (failures < 2 || !IsWorkersFailure(proposal.ending()) || proposal.skips_delay())
    return absl::ZeroDuration();
  return std::min(absl::Seconds(1 << std::min(failures - 2, kDoublingsMax)),
                  config.restarts.delay_cap);
}

v1::Ending EndingWithCause(std::string cause) {
  v1::Ending ending;
  ending.set_cause(std::move(cause));
  return ending;
}

v1::Ending EndingForLostNode(std::string cause, const std::string& host) {
  v1::Ending ending = EndingWithCause(std::move(cause));
  ending.set_trigger(v1::Ending::NODE_LOST);
  if (!host.empty()) ending.add_culprit_hosts(host);
  return ending;
}

v1::Ending EndingForSignal(std::string cause, const std::string& host, int signal) {
  v1::Ending ending = EndingForLostNode(std::move(cause), host);
  const bool is_from_terminal = signal == SIGINT || signal == SIGQUIT || signal == SIGHUP;
  ending.set_trigger(is_from_terminal ? v1::Ending::INTERRUPT : v1::Ending::PREEMPTION);
  return ending;
}

v1::Ending EndingForError(uint32_t node_rank, const std::string& host, const Error& error) {
  v1::Ending ending = EndingForLostNode(
      Printable(absl::StrCat(NameNode(node_rank, host), ": ", error.headline())), host);
  for (const std::string& note : error.notes()) ending.add_details(Printable(note));
  ending.set_hint(Printable(error.hint()));
  return ending;
}

Error DescribeEnding(const v1::Ending& ending) {
  Error error = Failure(Printable(ending.cause()));
  for (const std::string& detail : ending.details()) error.Note(Printable(detail));
  return error.Hint(Printable(ending.hint()));
}

std::string NameNode(uint32_t node_rank, const std::string& host) {
  if (host.empty()) return absl::StrCat("node ", node_rank);
  return absl::StrCat("node ", node_rank, " (", Printable(host), ")");
}

}  // namespace muster::launcher
