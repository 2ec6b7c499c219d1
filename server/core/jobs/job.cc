#include "server/core/jobs/job.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/sessions/conflicts.h"

namespace muster::core {
namespace {

// Past this many members in one state, `muster status` gets them as ranges.
constexpr size_t kListedSinglyMax = 4096;

std::string NewRunId(Context& context) {
  return absl::StrFormat("%s-%06x",
                         absl::FormatTime("%Y%m%d-%H%M%S", context.now, absl::UTCTimeZone()),
                         context.random() % 0x1000000);
}

// They are saved with every change to the attempt.
constexpr size_t kWorksMax = 256;

absl::StatusOr<Joiner> MakeJoiner(const std::string& job, const Call& call,
                                  const v1::Request& request, const Options& options) {
  Joiner joiner = {call, request.join(), TimeoutOf(request), std::nullopt};
  v1::JoinRequest& join = joiner.request;
  join.set_rank_count(std::max(join.rank_count(), 1U));
  MUSTER_ASSIGN_OR_RETURN(*join.mutable_world(), CompleteWorld(join.world(), options));
  MUSTER_RETURN_IF_ERROR(
      CheckInRange(job, *call.session(), join.position(), joiner.width(), join.world()));
  MUSTER_RETURN_IF_ERROR(options.CheckRoomFor(join.world().min() / joiner.width()));
  return joiner;
}

uint64_t ValueBytes(const v1::CollectiveRequest& collective) {
  uint64_t bytes = 0;
  for (const std::string& value : collective.values()) bytes += value.size();
  return bytes;
}

}  // namespace

Job::Job(Context& context, std::string name)
    : context_(context),
      name_(std::move(name)),
      last_used_(context.now),
      quota_(context.quota, name_, context.options.limits.job_bytes),
      keys_(quota_, std::bind_front(&Job::NoteKey, this)),
      key_reads_(context, name_, keys_,
                 [this](v1::Problem& problem) { AddFailedMembers(problem); }),
      torch_(context, name_, keys_),
      guest_collectives_(context, quota_, name_),
      rendezvous_(context, name_,
                  {[this] { return attempt_.get(); }, [this] { MaybeStartSoon(); }}) {}

std::optional<Conflict> Job::Handle(const Call& call, v1::Request& request) {
  last_used_ = context_.now;
  switch (request.op_case()) {
    case v1::Request::kGet:
    case v1::Request::kWait:
      key_reads_.Await(call, ViewOf(*call.session()), request);
      break;
    case v1::Request::kList:
      key_reads_.List(call, ViewOf(*call.session()), request.list().prefix());
      break;
    case v1::Request::kBarrier:
    case v1::Request::kBroadcast:
    case v1::Request::kAllGather:
      if (const absl::Status room = quota_.CheckFits(ValueBytes(*MutableCollectiveOf(request)));
          !room.ok()) {
        call.Fail(room);
        break;
      }
      if (MutableCollectiveOf(request)->has_rank()) return guest_collectives_.Enter(call, request);
      ActAsMember(call, request);
      break;
    case v1::Request::kReportExit:
    case v1::Request::kEnd:
    case v1::Request::kWatch:
    case v1::Request::kNotice:
      ActAsMember(call, request);
      break;
    case v1::Request::kJoin:
      return Join(call, request);
    case v1::Request::kAttach:
      Attach(call, request.attach());
      break;
    case v1::Request::kLeave:
      Remove(*call.session(), v1::EXITED);
      call.Succeed();
      break;
    case v1::Request::kReset:
      Reset(call, request.reset().force());
      break;
    default:
      Write(call, request);
  }
  return std::nullopt;
}

const Job::Assignment* Job::FindAssignment(const Session& session) const {
  const auto it = assignments_.find(session.serial());
  return it == assignments_.end() ? nullptr : &it->second;
}

std::optional<Conflict> Job::Join(const Call& call, const v1::Request& request) {
  const Session& session = *call.session();
  absl::StatusOr<Joiner> joiner = MakeJoiner(name_, call, request, context_.options);
  if (rendezvous_.Contains(session))
    joiner = absl::Status(UsageError("this client is already joining"));
  if (!joiner.ok()) {
    call.Fail(joiner.status());
    return std::nullopt;
  }
  if (joiner->request.has_restore()) {
    Restore(*joiner);
    return std::nullopt;
  }
  if (std::optional<Conflict> conflict = rendezvous_.FindConflict(*joiner)) return conflict;

  if (const Assignment* assignment = FindAssignment(session);
      assignment != nullptr && assignment->attached) {
    Forget(session);
  } else if (assignment != nullptr) {
    // The seat stays until it is replaced, so a join that is retried is still a survivor's.
    if (assignment->attempt->spec().run_id == attempt_->spec().run_id) {
      joiner->previous_rank = assignment->ranks.first();
    }
    assignment->attempt->Remove(assignment->ranks.first(), v1::EXITED);
  }
  // One that comes after a loss may be the rerun of a job that is dying, and so is no spare.
  joiner->spare = !joiner->previous_rank && attempt_ != nullptr && attempt_->intact();
  rendezvous_.Add(*std::move(joiner));
  MaybeStart();
  return std::nullopt;
}

std::shared_ptr<Attempt> Job::MakeAttempt(Attempt::Spec spec, const std::vector<Member>& members) {
  if (spec.serial == 0) spec.serial = ++context_.last_serial;
  spec.torch_prefix = torch_.StartAttempt(spec.torch_prefix);
  return attempt_ = std::make_shared<Attempt>(context_, quota_, std::move(spec), members,
                                              [this] { MaybeStartSoon(); });
}

void Job::MaybeStartSoon() {
  start_soon_ = context_.After(absl::ZeroDuration(), [this] { MaybeStart(); });
}

void Job::MaybeStart() {
  if (attempt_ != nullptr && attempt_->ends_run()) {
    v1::Problem problem = DescribeEnding(name_, attempt_->State());
    if (!attempt_->failed()) {
      problem.set_code(v1::Problem::RUN_OVER);
      rendezvous_.DismissSparesOfOtherWork(attempt_->spec().works);
    }
    rendezvous_.DismissSpares(problem);
  }
  if (const std::optional<Rendezvous::Roster> roster = rendezvous_.Close()) {
    Attempt::Spec spec;
    spec.job = name_;
    spec.number = attempt_ == nullptr ? 1 : attempt_->spec().number + 1;
    spec.world = roster->front().first.request.world();
    std::vector<Member> members;
    std::vector<std::string> hosts;
    for (const auto& [joiner, placement] : *roster) {
      members.push_back({joiner.call.session(), placement, FromProto(joiner.request.hold_place()),
                         joiner.request.supervises()});
      hosts.push_back(joiner.call.session()->process().host());
      spec.agreed.insert(joiner.request.agree().begin(), joiner.request.agree().end());
      if (spec.command.digest().empty()) spec.command = joiner.request.command();
      if (!joiner.request.work().empty() && spec.works.size() < kWorksMax) {
        spec.works.insert(joiner.request.work());
      }
      if (spec.launcher_attempt.empty() && !joiner.request.supervises()) {
        spec.launcher_attempt = joiner.call.session()->view().attempt;
      }
      if (joiner.previous_rank) {
        spec.run_id = attempt_->spec().run_id;
        spec.restart_count = attempt_->spec().restart_count + (attempt_->failed() ? 1 : 0);
      }
    }
    if (spec.run_id.empty()) spec.run_id = NewRunId(context_);
    MakeAttempt(spec, members);
    context_.Log(Event::Type::kAttemptStarted, name_,
                 absl::StrCat("attempt ", spec.number, " of job ", Quoted(name_),
                              " started: ", Count(attempt_->world_size(), "rank"), " on ",
                              Printable(FoldHosts(std::move(hosts))), ", run ", spec.run_id));
    for (const auto& [joiner, placement] : *roster) {
      const RankSet ranks = RankSet::Span(placement.rank, placement.rank_count);
      SetAssignment(*joiner.call.session(), Assignment{attempt_, ranks});
      joiner.call.session()->MarkPlaced();
      v1::Reply reply;
      *reply.mutable_membership() = attempt_->MembershipOf(ranks);
      joiner.call.Answer(std::move(reply));
    }
  }
  if (attempt_ != nullptr) attempt_->SetQueued(static_cast<uint32_t>(rendezvous_.size()));
}

void Job::Attach(const Call& call, const v1::AttachRequest& request) {
  if (attempt_ == nullptr || request.attempt() != attempt_->spec().number ||
      (!request.run_id().empty() && request.run_id() != attempt_->spec().run_id)) {
    return call.Fail(MakeProblem(
        v1::Problem::PEER_FAILED,
        absl::StrCat("attempt ", request.attempt(), " of job ", Quoted(name_), " is not running"),
        {attempt_ == nullptr ? "this store knows of no attempt of that job"
                             : absl::StrCat("the latest is attempt ", attempt_->spec().number,
                                            ", of run ", attempt_->spec().run_id)},
        "this process is left from an earlier launch, or inherited MUSTER_ATTEMPT by mistake"));
  }
  v1::World world;
  world.set_min(attempt_->world_size());
  world.set_max(attempt_->world_size());
  if (auto in_range = CheckInRange(name_, *call.session(), request.rank(), 1, world);
      !in_range.ok()) {
    return call.Fail(in_range);
  }
  if (const auto refusal = attempt_->Refusal(request.rank())) return call.Fail(*refusal);
  const Assignment* assignment = FindAssignment(*call.session());
  if ((assignment != nullptr && !assignment->attached) || rendezvous_.Contains(*call.session())) {
    return call.Fail(UsageError("this client has joined, so it cannot attach as well"));
  }
  Forget(*call.session());
  const RankSet ranks = RankSet::Of(request.rank());
  SetAssignment(*call.session(), Assignment{attempt_, ranks, true});
  attempt_->Attach(request.rank(), call.session());
  v1::Reply reply;
  *reply.mutable_membership() = attempt_->MembershipOf(ranks);
  call.Answer(std::move(reply));
}

void Job::ActAsMember(const Call& call, v1::Request& request) {
  const Assignment* assignment = FindAssignment(*call.session());
  if (assignment == nullptr) {
    return call.Fail(UsageError(absl::StrCat("this client has not joined job ", Quoted(name_)))
                         .Hint("join first; a collective can instead be given a rank and a size"));
  }
  Attempt& attempt = *assignment->attempt;
  if (request.has_watch()) {
    return attempt.Watch(call, request.watch().seen_version(), TimeoutOf(request));
  }
  if (request.has_end()) {
    if (request.end().attempt() != attempt.spec().number) {
      return call.Fail(
          MakeProblem(v1::Problem::CONFLICT,
                      absl::StrCat("cannot end attempt ", request.end().attempt(),
                                   ": this client belongs to attempt ", attempt.spec().number)));
    }
    attempt.End(request.end().ending());
    key_reads_.NotifyNow();
    return attempt.Watch(call, 0, absl::ZeroDuration());
  }
  if (request.has_notice()) {
    attempt.SetNotice(request.notice());
    return call.Succeed();
  }
  if (request.has_report_exit()) {
    if (!assignment->ranks.Contains(request.report_exit().rank())) {
      return call.Fail(
          MakeProblem(v1::Problem::CONFLICT,
                      absl::StrCat("cannot report on rank ", request.report_exit().rank(),
                                   ": this client holds ", assignment->ranks.Describe())));
    }
    attempt.ReportExit(request.report_exit().rank());
    return call.Succeed();
  }
  if (const auto refusal = attempt.Refusal(assignment->ranks.first())) return call.Fail(*refusal);
  absl::StatusOr<Arrival> arrival =
      Arrival::From(call, request, assignment->ranks, attempt.world_size());
  if (!arrival.ok()) return call.Fail(arrival.status());
  attempt.rounds().Enter(*std::move(arrival));
}

void Job::Remove(const Session& session, v1::Presence how) {
  // In a container that restarts, the next process may have the same pid.
  NoteMemberProcess(session, /*present=*/false);
  const Assignment* assignment = FindAssignment(session);
  if (assignment == nullptr) return;
  last_used_ = context_.now;
  if (!assignment->attached) {
    assignment->attempt->Remove(assignment->ranks.first(), how);
    if (how == v1::LOST) key_reads_.NotifyNow();
  }
  if (how == v1::EXITED) Forget(session);
}

void Job::Forget(const Session& session) {
  const Assignment* assignment = FindAssignment(session);
  if (assignment == nullptr) return;
  if (assignment->attached) assignment->attempt->Detach(assignment->ranks.first(), session);
  SetAssignment(session, std::nullopt);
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
  key_reads_.FailAll(problem);
  guest_collectives_.FailAll(problem);
  rendezvous_.FailAll(problem);
  if (attempt_ != nullptr) {
    v1::Ending ending;
    ending.set_outcome(v1::Ending::FAILED);
    ending.set_cause("the job was " + by_whom);
    ending.set_last(true);
    attempt_->End(ending);
    attempt_->ReleasePlaces();
  }
  context_.forget_lost(name_);
  context_.release_port(name_);
  if (assignments_.empty()) attempt_.reset();
  v1::Reply reply;
  reply.set_number(static_cast<int64_t>(keys_.size()));
  ClearKeys();
  call.Answer(std::move(reply));
}

void Job::ClearKeys() {
  keys_.Clear();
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
    RankSummary rank_summary;
    attempt_->Explain(attempt_->gone(), rank_summary);
    rank_summary.AppendTo(problem);
  }
}

v1::JobStatus Job::Status(bool list_members) const {
  v1::JobStatus status;
  status.set_name(name_);
  status.set_keys(keys_.size());
  status.set_bytes(keys_.bytes());
  const auto add_waits = [&status](std::vector<v1::Problem> waits) {
    for (v1::Problem& wait : waits) *status.add_waits() = std::move(wait);
  };
  status.set_joining(static_cast<uint32_t>(rendezvous_.size()));
  if (rendezvous_.size() > 0) add_waits({rendezvous_.DescribeProgress()});
  if (attempt_ != nullptr) {
    status.set_run_id(attempt_->spec().run_id);
    status.set_restart_count(attempt_->spec().restart_count);
    *status.mutable_attempt() = attempt_->State();
    add_waits(attempt_->DescribeWaits());
    if (list_members) {
      RankSummary rank_summary(kListedSinglyMax);
      attempt_->Explain(RankSet::Span(0, attempt_->world_size()), rank_summary);
      for (v1::MemberState& state : rank_summary.States()) *status.add_members() = std::move(state);
    }
  }
  if (status.attempt().has_notice()) add_waits({status.attempt().notice()});
  torch_.AddStatus(status, list_members);
  add_waits(guest_collectives_.DescribeWaits());
  add_waits(key_reads_.DescribeWaits());
  return status;
}

bool Job::active() const {
  return rendezvous_.size() > 0 || (attempt_ != nullptr && attempt_->blocks_next()) ||
         CountConnectedMembers() > 0 || !key_reads_.idle() || guest_collectives_.any_open();
}

bool Job::unused() const {
  return key_reads_.idle() && guest_collectives_.idle() && rendezvous_.idle() &&
         assignments_.empty() && !torch_.in_use();
}

bool Job::idle() const {
  const size_t own_keys = keys_.size() == 1 && keys_.Find(kVerdictKey) != nullptr ? 1 : 0;
  return keys_.size() == own_keys && !torch_.has_queues() && unused();
}

}  // namespace muster::core
