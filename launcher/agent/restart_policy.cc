#include "launcher/agent/restart_policy.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"

namespace muster::launcher {

v1::Proposal ProposeFailure(const AgentConfig& config, const v1::AttemptInfo& attempt,
                            v1::Ending ending) {
  ending.set_outcome(v1::Ending::FAILED);
  ending.set_last(!HasRestartLeft(config, attempt));
  v1::Proposal proposal;
  *proposal.mutable_ending() = std::move(ending);
  return proposal;
}

v1::Proposal ProposeDeparture(const AgentConfig& config, const v1::AttemptInfo& attempt,
                              v1::Ending ending, uint32_t count) {
  v1::Proposal proposal = ProposeFailure(config, attempt, std::move(ending));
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

v1::Ending EndingWithCause(std::string cause) {
  v1::Ending ending;
  ending.set_cause(std::move(cause));
  return ending;
}

v1::Ending EndingForError(const std::string& node, const Error& error) {
  v1::Ending ending = EndingWithCause(Printable(absl::StrCat(node, ": ", error.headline())));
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
