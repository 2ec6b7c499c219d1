#include "server/core/jobs/job.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/problem.h"
#include "server/core/common/summary_reuse.h"

namespace muster::core {

Job::Job(Context& context, std::string name)
    : context_(context),
      name_(std::move(name)),
      last_used_(context.now),
      quota_(context.quota, name_, context.options.limits.job_bytes),
      keys_(quota_, context.changes, name_),
      key_waits_(context, name_, keys_,
                 [this](v1::Problem& problem) { AddFailedMembers(problem); }),
      torch_(context, name_, keys_),
      guest_collectives_(context, quota_, name_),
      launchers_(context, quota_, name_, MakeLauncherHooks()),
      rendezvous_(context, name_,
                  {[this] { return attempt_.get(); }, [this] { MaybeStartSoon(); },
                   [this](const Session& session) { launchers_.RemoveJoiner(session); },
                   [this] { return launchers_.DescribeObstacle(); }}) {}

const Job::Assignment* Job::FindAssignment(const Session& session) const {
  const auto it = assignments_.find(session.serial());
  return it == assignments_.end() ? nullptr : &it->second;
}

const Job::Assignment* Job::RequireAssignment(const Call& call) const {
  const Assignment* assignment = FindAssignment(*call.session());
  if (assignment == nullptr) {
    call.Fail(UsageError(absl::StrCat("this client has not joined job ", Quoted(name_)))
                  .Hint("join first; a collective can instead be given a rank and a size"));
  }
  return assignment;
}

void Job::Remove(const Session& session, v1::Presence how) {
  // In a container that restarts, the next process may have the same pid.
  NoteMemberProcess(session, /*present=*/false);
  launchers_.Remove(session);
  const Assignment* assignment = FindAssignment(session);
  if (assignment == nullptr) return;
  last_used_ = context_.now;
  if (!assignment->attached) {
    // A launcher's goodbye does not show that its workers have succeeded. Only its reports do.
    const bool is_launcher = launchers_.run() != nullptr && assignment->attempt->running() &&
                             !assignment->ranks.Minus(assignment->attempt->gone()).empty();
    assignment->attempt->Remove(assignment->ranks.first(), is_launcher ? v1::LOST : how);
    if (how == v1::LOST) key_waits_.NotifyNow();
  }
  if (how == v1::EXITED) Forget(session);
}

void Job::Forget(const Session& session) {
  const Assignment* assignment = FindAssignment(session);
  if (assignment == nullptr) return;
  if (assignment->attached) assignment->attempt->Detach(assignment->ranks.first(), session);
  SetAssignment(session, std::nullopt);
}

void Job::NoteMixedCollectives(const std::string& name) {
  if (attempt_ == nullptr || !guest_collectives_.any_open()) return;
  Round* const of_guests = guest_collectives_.FindOpen(name);
  Round* const of_members = attempt_->collectives().FindOpen(name);
  if (of_guests == nullptr || of_members == nullptr) return;
  of_guests->NoteMix(*of_members);
  of_members->NoteMix(*of_guests);
}

void Job::Reset(const Call& call, bool force) {
  const bool running = attempt_ != nullptr && attempt_->running();
  if (running && !force) {
    return call.Fail(MakeProblem(
        v1::Problem::CONFLICT, absl::StrCat("cannot reset job ", Quoted(name_), ": it is running"),
        {absl::StrCat("attempt ", attempt_->spec().number, " has ",
                      Count(attempt_->world_size() - attempt_->gone().size(), "live rank"))},
        "stop the job first, or pass --force to end its attempt"));
  }
  if (const size_t clients = torch_.links().size(); clients > 0) {
    return call.Fail(MakeProblem(
        v1::Problem::CONFLICT, absl::StrCat("cannot reset job ", Quoted(name_), ": it is running"),
        {"it has " + Count(clients, "PyTorch client")},
        "stop the job first, or pass --force to hang up on them"));
  }
  const std::string by_whom = "reset by " + Describe(call.session()->process());
  const v1::Problem problem =
      MakeProblem(v1::Problem::PEER_FAILED, absl::StrCat("job ", Quoted(name_), " was ", by_whom));
  context_.Log(Event::Type::kJobReset, name_, problem.message());
  key_waits_.FailAll(problem);
  guest_collectives_.FailAll(problem);
  rendezvous_.FailAll(problem);
  if (attempt_ != nullptr) {
    v1::Ending ending;
    ending.set_outcome(v1::Ending::FAILED);
    ending.set_cause("the job was " + by_whom);
    ending.set_last(true);
    EndAttempt(*attempt_, ending);
    attempt_->ReleasePlaces();
  }
  context_.forget_lost(name_);
  context_.release_port(name_);
  // Launchers that are between two attempts, or out of contact, must not go on after a reset.
  if (launchers_.run() != nullptr && (assignments_.empty() || !launchers_.run()->over()))
    launchers_.RetireRun();
  if (assignments_.empty()) {
    attempt_.reset();
    launchers_.past_attempts().Clear();
  }
  v1::Reply reply;
  reply.set_number(static_cast<int64_t>(keys_.size()));
  ClearKeys();
  call.Answer(std::move(reply));
}

void Job::ClearKeys() {
  const auto removed = std::make_shared<KeySpace::Removed>(keys_.Clear());
  if (removed->Free(kKeysPerSlice)) {
    context_.sliced_work->Add([removed] { return removed->Free(kKeysPerSlice); });
  }
  key_listings_.OnCleared();
  torch_.shared().Clear();
}

size_t Job::CountConnectedMembers() const {
  if (attempt_ == nullptr) return 0;
  return static_cast<size_t>(
      std::count_if(attempt_->members().begin(), attempt_->members().end(), [](const auto& entry) {
        return entry.second.presence == v1::ALIVE && entry.second.session->link();
      }));
}

void Job::AddFailedMembers(v1::Problem& problem) const {
  if (attempt_ == nullptr || assignments_.empty()) return;
  if (attempt_->failed()) {
    problem.add_notes(DescribeEnding(name_, attempt_->State()).message());
  } else if (attempt_->running()) {
    GoneMembers& known = gone_members_;
    if (known.attempt_serial != attempt_->spec().serial ||
        !MayReuseSummary(known.ranks, context_.now - known.described)) {
      known = {attempt_->spec().serial, attempt_->gone().size(), context_.now, {}};
      RankSummary rank_summary;
      attempt_->Explain(attempt_->gone(), rank_summary);
      rank_summary.AppendTo(known.details);
      ShortenMissing(known.details);
    }
    problem.MergeFrom(known.details);
  }
}

bool Job::active() const {
  return rendezvous_.size() > 0 || (attempt_ != nullptr && attempt_->blocks_next()) ||
         CountConnectedMembers() > 0 || launchers_.RunGoesOn() || !key_waits_.idle() ||
         guest_collectives_.any_open();
}

bool Job::unused() const {
  return key_waits_.idle() && key_listings_.idle() && guest_collectives_.idle() &&
         rendezvous_.idle() && launchers_.idle() && assignments_.empty() && !torch_.in_use();
}

const std::string* Job::FindHistoryValue() const {
  const std::string& key = context_.options.history_key;
  return key.empty() ? nullptr : keys_.Find(key);
}

bool Job::idle() const {
  const bool only_history = keys_.size() == 1 && FindHistoryValue() != nullptr;
  return (keys_.size() == 0 || only_history) && !torch_.has_queues() && unused();
}

void Job::CheckInvariants(Invariants& invariants) const {
  invariants.AddQuota(quota_);
  keys_.CheckInvariants(invariants);
  key_waits_.CheckInvariants(invariants);
  torch_.CheckInvariants(invariants);
  guest_collectives_.CheckInvariants(invariants);
  rendezvous_.CheckInvariants(invariants);
  launchers_.CheckInvariants(invariants);
  invariants.Require(
      launchers_.run() == nullptr ||
          (attempt_ != nullptr && attempt_->spec().number == launchers_.run()->attempt().number()),
      "the launchers' attempt is not the job's latest");
  if (attempt_ != nullptr) attempt_->CheckInvariants(invariants);
  std::set<const Attempt*> earlier;
  for (const auto& [serial, assignment] : assignments_) {
    invariants.Require(assignment.ranks.last() < assignment.attempt->world_size(),
                       "a session has ranks that its attempt lacks");
    if (assignment.attempt != attempt_) earlier.insert(assignment.attempt.get());
  }
  for (const Attempt* attempt : earlier) {
    invariants.Require(!attempt->running(), "two attempts of one job run at once");
    attempt->CheckInvariants(invariants);
  }
  for (const auto& [process, serial] : members_by_process_) {
    invariants.Require(assignments_.contains(serial),
                       "a process is listed as a member but has no ranks");
  }
}

}  // namespace muster::core
