// Saves and loads the records of a job's assignments. state.proto defines them.
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "server/core/common/state.pb.h"
#include "server/core/jobs/job.h"

namespace muster::core {

void Job::SetAssignment(const Session& session, std::optional<Assignment> assignment) {
  const uint64_t session_serial = session.serial();
  NoteMemberProcess(session, assignment.has_value());
  if (context_.changes.enabled()) {
    ChangeTracker::Save save;
    if (assignment) {
      state::Assignment saved;
      saved.set_session_serial(session_serial);
      saved.set_attempt_serial(assignment->attempt->spec().serial);
      saved.set_ranks(assignment->ranks.ToString());
      saved.set_attached(assignment->attached);
      save = [bytes = saved.SerializeAsString()] { return bytes; };
    }
    context_.changes.Note({RecordKind::kAssignment, name_, absl::StrCat(session_serial)},
                          std::move(save));
  }
  if (assignment) {
    assignments_[session_serial] = *std::move(assignment);
  } else {
    assignments_.erase(session_serial);
  }
}

absl::Status Job::LoadAssignment(const state::Assignment& saved, const SessionPtr& session,
                                 const std::shared_ptr<Attempt>& attempt) {
  MUSTER_ASSIGN_OR_RETURN(const RankSet ranks, RankSet::Parse(saved.ranks()));
  if (ranks.empty() || ranks.last() >= attempt->world_size()) {
    return absl::DataLossError("its ranks are not its attempt's");
  }
  SetAssignment(*session, Assignment{attempt, ranks, saved.attached()});
  if (saved.attached()) attempt->Attach(ranks.first(), session);
  return absl::OkStatus();
}

}  // namespace muster::core
