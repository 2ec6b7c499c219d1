// The part of Job that decides which keys a session sees and may write.
#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "base/token.h"
#include "proto/describe.h"
#include "proto/problem.h"
#include "server/core/jobs/job.h"

namespace muster::core {

namespace {

std::pair<std::string, uint32_t> KeyOf(const Session& session) {
  return {session.given_host(), session.process().pid()};
}

}  // namespace

void Job::NoteMemberProcess(const Session& session, bool present) {
  if (session.process().pid() == 0) return;
  if (present) {
    members_by_process_[KeyOf(session)] = session.serial();
  } else if (const auto member = members_by_process_.find(KeyOf(session));
             member != members_by_process_.end() && member->second == session.serial()) {
    members_by_process_.erase(member);
  }
}

KeyView Job::ViewOf(const Session& session) const {
  KeyView view = {session.scope()};
  if (!IsPartOfJob(name_, session.job())) view.attempt.clear();
  const Assignment* assignment = FindAssignment(session);
  if (assignment == nullptr && view.attempt.empty() && !members_by_process_.empty()) {
    // A script often has a client of its own, beside the one with which `muster://` joined.
    const auto member = members_by_process_.find(KeyOf(session));
    if (member != members_by_process_.end()) assignment = &assignments_.at(member->second);
  }
  if (assignment != nullptr) {
    const Attempt::Spec& spec = assignment->attempt->spec();
    view.attempt = spec.launcher_attempt.empty() ? AttemptName(spec.run_id, spec.number)
                                                 : spec.launcher_attempt;
  }
  return view;
}

std::optional<v1::Problem> Job::RefuseLateWrite(const Session& session, const KeyView& view,
                                                absl::Span<const absl::string_view> keys) const {
  if (attempt_ == nullptr || view.attempt.empty()) return std::nullopt;
  const Attempt::Spec& latest = attempt_->spec();
  // Members of an attempt that has ended may write, say to note a checkpoint, until the next
  // starts.
  if (const Assignment* assignment = FindAssignment(session); assignment != nullptr) {
    if (assignment->attempt == attempt_ || rendezvous_.Contains(session)) return std::nullopt;
    v1::Problem problem = DescribeEnding(name_, assignment->attempt->State());
    problem.add_notes(absl::StrCat("attempt ", latest.number,
                                   " has started since, so this process may no longer write"));
    problem.set_hint("exit, or join again");
    return problem;
  }
  // A process that an earlier attempt left behind must not take a key from the latest one.
  const std::string latest_name = AttemptName(latest.run_id, latest.number);
  if (view.attempt == latest_name) return std::nullopt;
  for (const absl::string_view key : keys) {
    if (keys_.WriterOf(key) != latest_name) continue;
    return MakeProblem(
        v1::Problem::PEER_FAILED,
        absl::StrCat("key ", Quoted(key), " belongs to attempt ", latest.number, " of run ",
                     latest.run_id, ", and this process to another"),
        {}, "this process is left from an earlier launch, or inherited MUSTER_ATTEMPT by mistake");
  }
  return std::nullopt;
}

}  // namespace muster::core
