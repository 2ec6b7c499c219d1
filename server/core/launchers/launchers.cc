#include "server/core/launchers/launchers.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/problem.h"

namespace muster::core {
namespace {

// How many earlier runs of a job are remembered, for their launchers that come back late.
constexpr size_t kEndedRunsMax = 16;
// About what a NodeTable needs for each node.
constexpr uint64_t kBytesPerNode = 320;
// How often to look again while the store's authority is not confirmed.
constexpr absl::Duration kAuthorityPoll = absl::Milliseconds(200);

}  // namespace

Launchers::Launchers(Context& context, Quota& quota, std::string job, Hooks hooks)
    : context_(context),
      job_(std::move(job)),
      hooks_(std::move(hooks)),
      restored_nodes_(quota),
      past_attempts_(context, quota, job_) {}

Run& Launchers::StartAttempt(const v1::AttemptInfo& attempt, bool is_latest) {
  RunHistory history;
  if (run_ != nullptr && run_->attempt().run_id() == attempt.run_id()) {
    history = run_->history();
    killed_before_ = run_->killed_ranks();
    past_attempts_.Add(run_->Describe());
    run_.reset();
  }
  RetireRun();
  run_ = std::make_unique<Run>(
      context_, job_, attempt, is_latest, std::move(history),
      Run::Hooks{[this](bool for_all) { OnNews(for_all); }, hooks_.on_ended, hooks_.on_silent});
  if (!is_latest) restored_nodes_.Set(kBytesPerNode * attempt.node_count());
  for (const auto& [serial, joiner] : joiners_) {
    if (joiner.run_id == attempt.run_id() && joiner.report.attempt().number() > attempt.number())
      run_->MarkSuperseded();
  }
  ClassifyAll();
  ApplyClaims();
  return *run_;
}

void Launchers::RetireRun() {
  if (run_ != nullptr) {
    commands_.Poll();
    past_attempts_.Add(run_->Describe());
    sessions_of_run_.clear();
    if (ended_runs_.size() == kEndedRunsMax) ended_runs_.pop_front();
    ended_runs_.push_back({run_->attempt(), std::nullopt, run_->works()});
    if (run_->over()) ended_runs_.back().ending = run_->ending()->ending();
  }
  stacks_.FailAll(
      MakeProblem(v1::Problem::PEER_FAILED, "the attempt ended before its stacks were read"));
  run_.reset();
  restored_nodes_.Set(0);
  node_ranks_.clear();

  ready_spares_.clear();
  for (auto& [serial, joiner] : joiners_) joiner.node_rank.reset();
  member_joiners_ = 0;
  short_since_.reset();
  ClassifyAll();
  if (!watchers_.empty()) OnNews(/*for_all=*/true);
}

bool Launchers::ShouldRestore(const v1::NodeReport& report) const {
  const v1::AttemptInfo& claimed = report.attempt();
  if (!report.has_place() || report.from_keeper() || FindEndedRun(claimed.run_id()) != nullptr)
    return false;
  if (run_ == nullptr) return true;
  if (run_->attempt().run_id() != claimed.run_id()) {
    // A run that is training goes before one that a leftover launcher has restored.
    return run_->over() || (report.lease_holds() && report.workers() == v1::NodeReport::RUNNING &&
                            !run_->started_here() && run_->nodes().working().empty());
  }
  if (run_->over()) return false;
  // A store that started the attempt itself believes a later one only if it has gone back to an
  // older copy of its state, and then none of the attempt's nodes is still working.
  return claimed.number() > run_->attempt().number() &&
         (!run_->started_here() || run_->nodes().working().empty());
}

absl::Status Launchers::CheckRoomToRestore(const v1::NodeReport& report) const {
  const uint64_t nodes = report.attempt().node_count();
  MUSTER_RETURN_IF_ERROR(context_.options.CheckRoomFor(nodes));
  return restored_nodes_.quota().CheckFits(BytesIfLarge(kBytesPerNode * nodes));
}

bool Launchers::Apply(const Session& session, const v1::NodeReport& report) {
  if (run_ == nullptr || !report.has_place() || report.attempt().id() != run_->attempt().id() ||
      report.place().node_rank() >= run_->nodes().size()) {
    return false;
  }
  const uint32_t node_rank = report.place().node_rank();
  if (!report.from_keeper()) {
    if (const auto earlier = run_->nodes()[node_rank].session) node_ranks_.erase(*earlier);
    if (NodeRankOf(session)) Disconnect(session);
    node_ranks_[session.serial()] = node_rank;
  }
  logs_.NoteLauncher(session, report);
  if (run_->RestoreExclusions(report)) ClassifyAll();
  run_->Apply(session, report, CountSpares());
  if (report.has_plan() && run_->TakePlan(report.plan()))
    CarryOut(session.process().host(), report.plan());
  hooks_.changed();
  return true;
}

void Launchers::Remove(const Session& session) {
  Disconnect(session);
  logs_.ForgetLauncher(session);
}

void Launchers::Disconnect(const Session& session) {
  if (const auto entry = node_ranks_.extract(session.serial())) run_->Disconnect(entry.mapped());
}

std::optional<uint32_t> Launchers::NodeRankOf(const Session& session) const {
  const auto it = node_ranks_.find(session.serial());
  return it == node_ranks_.end() ? std::nullopt : std::optional(it->second);
}

const Launchers::EndedRun* Launchers::FindEndedRun(const std::string& run_id) const {
  const auto found =
      std::find_if(ended_runs_.begin(), ended_runs_.end(),
                   [&run_id](const EndedRun& ended) { return ended.attempt.run_id() == run_id; });
  return found == ended_runs_.end() ? nullptr : &*found;
}

v1::Problem Launchers::DescribeEndTo(const EndedRun& ended, const std::string& work) const {
  if (!ended.ending) {
    return MakeProblem(
        v1::Problem::CONFLICT,
        absl::StrCat("job ", Quoted(job_), " was reset or started again, without this node"),
        {absl::StrCat("this node belongs to run ", ended.attempt.run_id(),
                      ", and cannot learn whether that finished")},
        "start this node again if it should take part in the new run");
  }
  const bool finished = ended.ending->outcome() == v1::Ending::FINISHED;
  if (finished && !ended.works.contains(work)) {
    return MakeProblem(
        v1::Problem::CONFLICT,
        absl::StrCat("job ", Quoted(job_), " has finished, but this node's command was not run"),
        {"this node was not in the job's last attempt, and no node of that had the same user, "
         "program, arguments and working folder"},
        "if these are two jobs, name each (--job, MUSTER_JOB), and start this one again");
  }
  v1::AttemptState state;
  state.set_number(ended.attempt.number());
  *state.mutable_ending() = *ended.ending;
  v1::Problem problem = DescribeEnding(job_, state);
  if (finished) problem.set_code(v1::Problem::RUN_OVER);
  *problem.mutable_ending() = *ended.ending;
  return problem;
}

std::optional<v1::Problem> Launchers::RefusalOfRun(const std::string& run_id,
                                                   const std::string& work) const {
  if (run_ != nullptr && run_->attempt().run_id() == run_id) {
    if (!run_->over()) return std::nullopt;
    return DescribeEndTo({run_->attempt(), run_->ending()->ending(), run_->works()}, work);
  }
  if (const EndedRun* ended = FindEndedRun(run_id)) return DescribeEndTo(*ended, work);
  if (run_ == nullptr || run_->over()) return std::nullopt;
  EndedRun unknown;
  unknown.attempt.set_run_id(run_id);
  return DescribeEndTo(unknown, work);
}

std::optional<v1::Problem> Launchers::Refusal(const Session& session, const v1::NodeReport& report,
                                              bool may_be_spare) {
  if (report.has_attempt()) return RefusalOfRun(report.attempt().run_id(), report.work());
  if (!may_be_spare) return std::nullopt;
  if (sessions_of_run_.contains(session.serial()))
    return RefusalOfRun(run_->attempt().run_id(), report.work());
  // A launcher that took part in the run and comes again is running its command a second time. One
  // that did not was started in place of a launcher of that run, or came too late for it.
  if (run_ != nullptr && run_->succeeded() && run_->IsOfSameLaunch(report) &&
      run_->AddParticipant(session, report)) {
    sessions_of_run_.insert(session.serial());
    return RefusalOfRun(run_->attempt().run_id(), report.work());
  }
  return std::nullopt;
}

void Launchers::AddJoiner(const Call& call, const v1::LauncherJoin& join, bool may_be_spare) {
  const Session& session = *call.session();
  const v1::NodeReport& report = join.report();
  WaitingLauncher joiner = {
      call,         report.attempt().run_id(), NodeRankOf(session), report, may_be_spare,
      version_ + 1, join.is_unchecked()};

  if (joiner.node_rank) {
    ++member_joiners_;
    run_->SetJoining(*joiner.node_rank, true);
  } else if (joiner.run_id.empty() && sessions_of_run_.contains(session.serial())) {
    Adopt(joiner);
  } else if (joiner.run_id.empty()) {
    newcomers_.emplace(joiner.version, session.serial());
  } else if (run_ != nullptr && run_->attempt().run_id() == joiner.run_id) {
    run_->AddParticipant(session, report);
    if (report.attempt().number() > run_->attempt().number()) run_->MarkSuperseded();
  }
  // A node that judges its own failure needs to know of a spare that has only just reconnected.
  const bool is_spare_back = !joiner.node_rank && run_ != nullptr && run_->ending() &&
                             joiner.run_id == run_->attempt().run_id();
  Classify(joiners_.emplace(session.serial(), std::move(joiner)).first->second);
  logs_.NoteLauncher(session, report);
  if (join.has_exclusion()) NoteClaim(session, join.exclusion());
  OnNews(/*for_all=*/is_spare_back);
}

void Launchers::RemoveJoiner(const Session& session) {
  const auto entry = joiners_.extract(session.serial());
  if (!entry) return;
  const WaitingLauncher& joiner = entry.mapped();
  const bool was_newcomer = newcomers_.erase({joiner.version, session.serial()}) > 0;
  ready_spares_.erase(session.serial());
  untold_spares_.erase(session.serial());
  excluded_joiners_.erase(session.serial());
  excluded_outsiders_.erase(session.serial());
  excluded_of_run_.erase(session.serial());
  holds_to_update_.erase(session.serial());
  claims_.erase(session.serial());
  if (joiner.run_id.empty() && !was_newcomer) --queued_joiners_;
  if (!joiner.node_rank) return;
  --member_joiners_;
  run_->SetJoining(*joiner.node_rank, false);
}

void Launchers::Adopt(WaitingLauncher& joiner) {
  const Session& session = *joiner.call.session();
  sessions_of_run_.insert(session.serial());
  if (!joiner.may_be_spare) {
    ++queued_joiners_;
    return;
  }
  joiner.run_id = run_->attempt().run_id();
  run_->AddParticipant(session, joiner.report);
  untold_spares_.insert(session.serial());
  Classify(joiner);
}

void Launchers::AdoptNewcomers(uint64_t seen_version) {
  while (!newcomers_.empty() && newcomers_.begin()->first <= seen_version) {
    const uint64_t serial = newcomers_.extract(newcomers_.begin()).value().second;
    Adopt(joiners_.at(serial));
    AnswerWatcher(serial);
    hooks_.changed();
  }
}

void Launchers::DismissJoinersOfRun() {
  for (auto next = joiners_.begin(); next != joiners_.end();) {
    const WaitingLauncher joiner = (next++)->second;
    if (joiner.run_id.empty()) continue;
    EndedRun replaced;
    replaced.attempt.set_run_id(joiner.run_id);
    joiner.call.session()->Abort(joiner.call.id(), DescribeEndTo(replaced, ""));
  }
}

void Launchers::DismissRefusedJoiners() {
  for (auto next = joiners_.begin(); next != joiners_.end();) {
    const WaitingLauncher& joiner = (next++)->second;
    if (const auto refusal =
            joiner.run_id.empty()
                ? Refusal(*joiner.call.session(), joiner.report, joiner.may_be_spare)
                : RefusalOfRun(joiner.run_id, joiner.report.work())) {
      const Call call = joiner.call;
      call.session()->Abort(call.id(), *refusal);
    }
  }
}

std::pair<Launchers::Admission, absl::Time> Launchers::NextAdmission() const {
  if (run_ == nullptr) return {Admission::kNewRun, absl::InfinitePast()};
  const absl::Time next_attempt = run_->NextAttemptAllowedAt();
  if (next_attempt != absl::InfiniteFuture() && CountJoinersOfRun() > 0)
    return {Admission::kThisRun, next_attempt};
  // A launcher that has been waiting for this run is no sign that someone has restarted the job.
  if (queued_joiners_ > 0 && !run_->nodes().running().empty())
    return {Admission::kNewRun, absl::InfiniteFuture()};
  return {Admission::kNewRun, run_->NewRunAllowedAt()};
}

Launchers::Admission Launchers::Admit() {
  auto [admission, from] = NextAdmission();
  if (context_.now > context_.authority_until && !joiners_.empty())
    from = std::max(from, context_.now + kAuthorityPoll);
  admission_timer_ = {};
  // An exclusion holds for one run, so it does not keep a newcomer out of the next.
  const bool run_goes_on = run_ != nullptr && !run_->over();
  const std::pair holds(run_goes_on,
                        run_goes_on && (admission == Admission::kThisRun || from > context_.now));
  if (std::exchange(holds_excluded_, holds) != holds) holds_to_update_ = excluded_joiners_;
  for (const uint64_t serial : std::exchange(holds_to_update_, {})) {
    const WaitingLauncher& joiner = joiners_.at(serial);
    hooks_.hold(*joiner.call.session(),
                joiner.is_unchecked || (joiner.run_id.empty() ? holds.second : holds.first));
  }
  ReadmitIfShort(/*may_start=*/from <= context_.now && admission == Admission::kThisRun);
  if (from <= context_.now && admission == Admission::kThisRun) run_->NoteAwaitedAsOutsiders();
  if (from <= context_.now) return admission;
  if (from != absl::InfiniteFuture()) admission_timer_ = context_.timers.At(from, hooks_.changed);
  return Admission::kNobody;
}

std::optional<v1::Problem> Launchers::DescribeObstacle() const {
  const auto [admission, from] = NextAdmission();
  if (from <= context_.now && (admission == Admission::kThisRun || CountJoinersOfRun() == 0))
    return std::nullopt;
  if (run_ != nullptr && (!run_->over() || from > context_.now)) return run_->DescribeObstacle();
  return MakeProblem(
      v1::Problem::TIMED_OUT, "the job may still be running, or may have finished",
      {"the store lost its state, and none of the nodes that were training has reached it since"},
      "restore their path to the store; or, to train on, make sure that their workers are gone, "
      "and start the job again on every node");
}

void Launchers::CheckInvariants(Invariants& invariants) const {
  invariants.AddReservation(restored_nodes_);
  stacks_.CheckInvariants(invariants);
  logs_.CheckInvariants(invariants);
  commands_.CheckInvariants(invariants);
  past_attempts_.CheckInvariants(invariants);
  size_t members = 0;
  size_t of_run = 0;
  for (const auto& [serial, joiner] : joiners_) {
    if (!joiner.run_id.empty()) ++of_run;
    const bool is_excluded =
        joiner.is_unchecked || IsExcluded(joiner.call.session()->process().host());
    invariants.Require(
        excluded_joiners_.contains(serial) == is_excluded &&
            excluded_of_run_.contains(serial) == (is_excluded && !joiner.run_id.empty()) &&
            excluded_outsiders_.contains(serial) == (is_excluded && !joiner.node_rank),
        "the sets of excluded launchers differ from the launchers");
    if (!joiner.node_rank) continue;
    ++members;
    invariants.Require(run_ != nullptr && run_->nodes()[*joiner.node_rank].joining,
                       "a member waits to join, but its run does not know");
  }
  invariants.Require(members == member_joiners_ && of_run == CountJoinersOfRun(),
                     "the counts of waiting launchers differ from the launchers");
  for (const auto& [serial, node_rank] : node_ranks_) {
    invariants.Require(run_ != nullptr && run_->nodes()[node_rank].session == serial,
                       "a session is listed for a node that has another");
  }
  for (const auto& [serial, watcher] : watchers_)
    invariants.AddWaiter(watcher.call.key(), watcher.deadline);
}

}  // namespace muster::core
