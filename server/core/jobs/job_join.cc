// The part of Job that lets clients join or attach, and starts an attempt when its roster is
// complete.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "proto/problem.h"
#include "server/core/common/world_spec.h"
#include "server/core/jobs/job.h"

namespace muster::core {

namespace {

// Limits Attempt::Spec::works, which is saved again with every change to the attempt.
constexpr size_t kWorksMax = 256;

std::string NewRunId(Context& context) {
  return absl::StrFormat("%s-%06x",
                         absl::FormatTime("%Y%m%d-%H%M%S", context.now, absl::UTCTimeZone()),
                         context.random() % 0x1000000);
}

absl::StatusOr<Joiner> MakeJoiner(const std::string& job, const Call& call,
                                  const v1::Request& request, const Options& options) {
  Joiner joiner = {call, request.join(), TimeoutOf(request), std::nullopt};
  v1::JoinRequest& join = joiner.request;
  join.set_rank_count(std::max(join.rank_count(), 1U));
  MUSTER_ASSIGN_OR_RETURN(*join.mutable_world(), CompleteWorld(join.world(), options));
  MUSTER_RETURN_IF_ERROR(
      CheckInRange(job, call.session()->process(), join.position(), joiner.width(), join.world()));
  MUSTER_RETURN_IF_ERROR(options.CheckRoomFor(join.world().min() / joiner.width()));
  if (join.world().unit() == v1::World::NODES) {
    (*join.mutable_agree())[kLauncherSetting] =
        join.has_launcher() ? kThisLauncher : "another program or release";
  }
  return joiner;
}

}  // namespace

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
  const bool is_launcher = joiner->request.has_launcher();
  if (is_launcher && AnswerLauncherAtOnce(*joiner)) return std::nullopt;
  // A host that shares its name with others is excluded under its address.
  if (const auto& addresses = session.process().addresses();
      is_launcher && !addresses.empty() && launchers_.IsExcluded(addresses[0])) {
    call.session()->Rename(addresses[0]);
  }
  joiner->held =
      is_launcher && launchers_.RunGoesOn() && launchers_.IsExcluded(session.process().host());
  while (std::optional<Conflict> conflict = rendezvous_.FindConflict(*joiner)) {
    // A member keeps its place against a process that came while the store did not know of it.
    if (!launchers_.NodeRankOf(session) || launchers_.NodeRankOf(*conflict->holder) ||
        !rendezvous_.Contains(*conflict->holder)) {
      return conflict;
    }
    conflict->holder->AbortVisibleWaits(conflict->refusal);
  }

  if (const Assignment* assignment = FindAssignment(session);
      assignment != nullptr && assignment->attached) {
    Forget(session);
  } else if (assignment != nullptr) {
    // The assignment stays until it is replaced, so that a join that is retried keeps its old
    // order.
    const bool of_latest = assignment->attempt == attempt_;
    if (of_latest) joiner->previous_node_rank = attempt_->NodeRankOf(assignment->ranks.first());
    // A launcher that was replaced has no claim to a place ahead of those that replaced it.
    if (of_latest ||
        (!is_launcher && assignment->attempt->spec().run_id == attempt_->spec().run_id)) {
      joiner->previous_rank = assignment->ranks.first();
    }
    assignment->attempt->Remove(assignment->ranks.first(), v1::EXITED);
  }
  // A process that joins after a member was lost may be a rerun of a job that is failing, so it
  // does not count as a spare.
  joiner->spare =
      !is_launcher && !joiner->previous_rank && attempt_ != nullptr && attempt_->intact();
  if (is_launcher) {
    launchers_.AddJoiner(call, joiner->request.launcher(),
                         /*may_be_spare=*/joiner->request.world().max() > 1);
  }
  wanted_world_ = joiner->request.world();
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

std::optional<Rendezvous::Roster> Job::CloseRoster(bool& continues_run) {
  if (rendezvous_.size() == 0) return std::nullopt;
  const Launchers::Admission admission = launchers_.Admit();
  continues_run = admission == Launchers::Admission::kThisRun;
  const uint32_t of_run = launchers_.CountUsableJoinersOfRun();
  if (admission == Launchers::Admission::kNobody) return std::nullopt;
  if (!continues_run && launchers_.CountJoinersOfRun() > 0) {
    if (!rendezvous_.HasMinimumWithout(of_run)) return std::nullopt;
    launchers_.DismissJoinersOfRun();
  }
  if (launchers_.run() != nullptr && rendezvous_.HasMinimumWithout(0))
    AbandonAttempt("its launchers were out of contact, and the job was started again");
  return rendezvous_.Close(continues_run ? of_run : 0);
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
  bool continues_run = false;
  if (const std::optional<Rendezvous::Roster> roster = CloseRoster(continues_run)) {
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
      const auto& stated = joiner.request.launcher().stated();
      spec.stated.insert(stated.begin(), stated.end());
      if (spec.command.digest().empty()) spec.command = joiner.request.command();
      if (!joiner.request.work().empty() && spec.works.size() < kWorksMax) {
        spec.works.insert(joiner.request.work());
      }
      if (spec.launcher_attempt.empty() && !joiner.request.supervises()) {
        spec.launcher_attempt = joiner.call.session()->scope().attempt;
      }
      if (joiner.previous_rank && !joiner.request.has_launcher()) continues_run = true;
    }
    if (continues_run) {
      spec.run_id = attempt_->spec().run_id;
      spec.restart_count = attempt_->spec().restart_count + (attempt_->failed() ? 1 : 0);
    }
    if (spec.run_id.empty()) spec.run_id = NewRunId(context_);
    MakeAttempt(spec, members);
    context_.Log(Event::Type::kAttemptStarted, name_,
                 absl::StrCat("attempt ", spec.number, " of job ", Quoted(name_),
                              " started: ", Count(attempt_->world_size(), "rank"), " on ",
                              Printable(FoldHosts(std::move(hosts))), ", run ", spec.run_id));
    StartRunAttempt(*roster);
    for (const auto& [joiner, placement] : *roster) {
      const RankSet ranks = RankSet::Span(placement.rank, placement.rank_count);
      SetAssignment(*joiner.call.session(), Assignment{attempt_, ranks});
      joiner.call.session()->MarkPlaced();
      AnswerWithPlace(joiner, ranks);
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
  if (auto in_range = CheckInRange(name_, call.session()->process(), request.rank(), 1, world);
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

}  // namespace muster::core
