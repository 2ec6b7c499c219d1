#include "server/core/launchers/logs_questions.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "proto/problem.h"

namespace muster::core {
namespace {

// Each answer may be a mebibyte.
constexpr size_t kLogsCallsMax = 64;

}  // namespace

void LogsQuestions::NoteLauncher(const Session& session, const v1::NodeReport& report) {
  if (report.kept_output().empty() || report.from_keeper() || session.rights().applicant) return;
  holders_[session.serial()] = {session.process().host(),
                                report.attempt().run_id(),
                                {report.kept_output().begin(), report.kept_output().end()}};
}

void LogsQuestions::ForgetLauncher(const Session& session) {
  if (holders_.erase(session.serial()) == 0) return;
  for (auto next = askers_.begin(); next != askers_.end();) {
    const auto asker = next++;
    if (asker->second.launcher != session.serial()) continue;
    askers_.extract(asker).mapped().call.Fail(
        MakeProblem(v1::Problem::PEER_FAILED,
                    absl::StrCat("the launcher on ", Printable(session.process().host()),
                                 " went away before it had sent the output")));
  }
}

bool LogsQuestions::Ask(const Call& call, const std::string& run_id, const v1::LogsRequest& request,
                        absl::Duration timeout) {
  const auto has_output = [&](const auto& entry) {
    return std::ranges::any_of(entry.second.kept, [&](const v1::NodeReport::KeptOutput& kept) {
      return kept.attempt() == request.attempt() &&
             request.rank() - kept.rank() < kept.rank_count() && entry.second.run_id == run_id;
    });
  };
  // A launcher that has opened a new session is listed under its old one too, for a while.
  const auto holder = std::find_if(holders_.rbegin(), holders_.rend(), has_output);
  if (holder == holders_.rend()) return false;
  if (askers_.size() == kLogsCallsMax) {
    call.Fail(MakeProblem(v1::Problem::LIMIT, "too many calls are waiting for this job's output"));
    return true;
  }
  // It is random, so that a late answer to an earlier store's question is not taken for this one's.
  const uint64_t id = context_.random();
  Asker& asker =
      askers_.emplace(id, Asker{call, request, holder->first, holder->second.host}).first->second;
  asker.deadline = context_.timers.At(call.started() + timeout, [this, id] {
    const auto expired = askers_.extract(id);
    expired.mapped().call.Fail(
        MakeProblem(v1::Problem::TIMED_OUT,
                    absl::StrCat("the launcher on ", Printable(expired.mapped().host),
                                 " did not send the output"),
                    {}, "`muster status` shows whether the store is in contact with it"));
  });
  call.StartWaiting({nullptr, [this, id] { askers_.erase(id); }});
  on_question_(asker.launcher);
  return true;
}

void LogsQuestions::Answer(const Session& session, v1::LogsAnswer answer) {
  const auto asker = askers_.find(answer.id());
  if (asker == askers_.end() || asker->second.launcher != session.serial()) return;
  v1::Reply reply;
  *reply.mutable_output() = std::move(*answer.mutable_output());
  reply.mutable_output()->set_attempt(asker->second.request.attempt());
  reply.mutable_output()->set_host(asker->second.host);
  askers_.extract(asker).mapped().call.Answer(std::move(reply));
}

bool LogsQuestions::HasNewsFor(uint64_t serial) const {
  return std::ranges::any_of(askers_, [serial](const auto& entry) {
    return entry.second.launcher == serial && !entry.second.is_sent;
  });
}

void LogsQuestions::Send(uint64_t serial, v1::RunState& state) {
  // A question is repeated until it is answered, since a reply may be lost with its connection.
  for (auto& [id, asker] : askers_) {
    if (asker.launcher != serial) continue;
    asker.is_sent = true;
    v1::LogsQuestion& question = *state.add_logs_questions();
    question.set_id(id);
    *question.mutable_request() = asker.request;
  }
}

void LogsQuestions::CheckInvariants(Invariants& invariants) const {
  for (const auto& [id, asker] : askers_) {
    invariants.AddWaiter(asker.call.key(), asker.deadline);
    invariants.Require(holders_.contains(asker.launcher),
                       "a call waits for the output of a launcher that has gone");
  }
}

}  // namespace muster::core
