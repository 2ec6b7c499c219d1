// The part of Job that serves `muster run`. The job's Launchers decide when an attempt of theirs
// starts and ends. This keeps the job's Attempt in step, since workers, collectives and `muster
// status` use that.
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/common/state.pb.h"
#include "server/core/jobs/job.h"
#include "server/core/rendezvous/host_names.h"

namespace muster::core {

Launchers::Hooks Job::MakeLauncherHooks() {
  return {[this] { MaybeStartSoon(); },
          [this] { OnRunEnded(); },
          [this](uint32_t rank) {
            if (attempt_->running()) attempt_->Remove(rank, v1::LOST);
          },
          [this](const Session& session) {
            if (attempt_->abandoned()) attempt_->Reopen();
            MarkReconnected(session);
          },
          [this](const Session& session, bool held) { rendezvous_.Hold(session, held); },
          [this]() -> const v1::World& { return attempt_->spec().world; }};
}

void Job::OnRunEnded() {
  attempt_->Reopen();
  attempt_->End(launchers_.run()->ending()->ending());
  key_waits_.NotifyNow();
  if (launchers_.run()->over()) launchers_.DismissRefusedJoiners();
}

void Job::EndAttempt(Attempt& attempt, const v1::Ending& ending) {
  // Only the launchers can say that their workers have all finished.
  if (launchers_.run() == nullptr || &attempt != attempt_.get() ||
      ending.outcome() == v1::Ending::FINISHED) {
    return attempt.End(ending);
  }
  v1::Proposal proposal;
  *proposal.mutable_ending() = ending;
  launchers_.run()->End(std::move(proposal));
}

void Job::SetNotice(Attempt& attempt, const v1::Problem& notice) {
  attempt.SetNotice(notice);
  if (launchers_.run() != nullptr && &attempt == attempt_.get())
    launchers_.run()->SetNotice(notice);
}

absl::Status Job::LoadRun(const state::Run& saved) {
  if (attempt_ == nullptr || saved.attempt().node_count() == 0 ||
      saved.attempt().node_count() > attempt_->world_size()) {
    return absl::DataLossError("its attempt is missing");
  }
  return launchers_.StartAttempt(saved.attempt(), saved.is_latest()).Load(saved);
}

void Job::Report(const Call& call, const v1::NodeReport& report) {
  if (rendezvous_.Contains(*call.session()) && !launchers_.NodeRankOf(*call.session()))
    return call.Fail(UsageError("a launcher that waits as a spare has nothing to report"));
  if (const absl::Status applied = ApplyReport(call.session(), report); !applied.ok())
    return call.Fail(applied);
  v1::Reply reply;
  *reply.mutable_run() = launchers_.StateFor(*call.session(), report.attempt().id());
  call.Answer(std::move(reply));
}

void Job::RestoreRun(const Session& session, const v1::NodeReport& report) {
  const v1::AttemptInfo& info = report.attempt();
  Attempt::Spec spec = {name_,
                        info.number(),
                        info.run_id(),
                        info.restart_count(),
                        report.world(),
                        {report.agree().begin(), report.agree().end()},
                        ""};
  spec.agreed[kLauncherSetting] = kThisLauncher;
  // One member that has not been seen stands for all the ranks, until their launchers report.
  const Member unseen = {std::make_shared<Session>(context_, 0, "", v1::Process(), name_),
                         {0, info.world_size(), 0, info.world_size(), info.node_count() - 1},
                         absl::ZeroDuration(),
                         /*supervises=*/true,
                         v1::NOT_SEEN};
  AbandonAttempt("a later attempt was restored");
  // Launchers that a restored backup lists have gone on under new sessions, and so are not lost.
  if (attempt_ != nullptr && attempt_->spec().run_id == info.run_id()) {
    for (const auto& [rank, member] : attempt_->members()) {
      const Assignment* held = FindAssignment(*member.session);
      if (held != nullptr && held->attempt == attempt_)
        SetAssignment(*member.session, std::nullopt);
    }
  }
  MakeAttempt(std::move(spec), {unseen});
  launchers_.StartAttempt(info, /*is_latest=*/false);
  launchers_.StopIfMissed();
  launchers_.DismissRefusedJoiners();
  context_.Log(Event::Type::kAttemptRestored, name_,
               absl::StrCat("attempt ", info.number(), " of job ", Quoted(name_),
                            " was restored by ", Describe(session.process())));
}

void Job::AbandonAttempt(const std::string& cause) {
  if (attempt_ == nullptr) return;
  v1::Ending ending;
  ending.set_outcome(v1::Ending::FAILED);
  ending.set_cause(cause);
  ending.set_abandoned(true);
  attempt_->End(ending);
  if (attempt_->blocks_next()) attempt_->ReleasePlaces();
}

absl::Status Job::ApplyReport(const SessionPtr& session, const v1::NodeReport& report) {
  // A caller without a token has to be given a place before it may act as a member.
  if (session->rights().applicant) return absl::OkStatus();
  const bool taken = launchers_.run() == nullptr && attempt_ != nullptr && attempt_->running();
  if (!taken && launchers_.ShouldRestore(report)) {
    MUSTER_RETURN_IF_ERROR(launchers_.CheckRoomToRestore(report));
    RestoreRun(*session, report);
  }
  const Run* run = launchers_.run();
  if (run == nullptr || !report.has_place() || report.attempt().id() != run->attempt().id())
    return absl::OkStatus();

  const v1::NodeReport::Place& place = report.place();
  const RankSet ranks = RankSet::Span(place.rank(), place.rank_count());
  if (!attempt_->SplitOff(
          {place.rank(), place.rank_count(), 0, place.rank_count(), place.node_rank()})) {
    return UsageError("the report's place is not one of its attempt's");
  }
  if (!report.from_keeper()) {
    if (attempt_->abandoned() && !run->ending() && report.workers() != v1::NodeReport::FINISHED)
      attempt_->Reopen();
    if (const Assignment* held = FindAssignment(*session);
        held == nullptr || held->attempt != attempt_) {
      Forget(*session);
      SetAssignment(*attempt_->MemberAt(place.rank()).session, std::nullopt);
      SetAssignment(*session, Assignment{attempt_, ranks});
    }
    attempt_->MarkReconnected(place.rank(), session);
  }
  launchers_.Apply(*session, report);
  const RankSet exited = RankSet::Parse(report.exited_ranks()).value_or(RankSet());
  for (const int rank : exited.Intersection(ranks).ToVector()) {
    if (!attempt_->gone().Contains(static_cast<uint32_t>(rank)))
      attempt_->ReportExit(static_cast<uint32_t>(rank));
  }
  return absl::OkStatus();
}

bool Job::AnswerLauncherAtOnce(const Joiner& joiner) {
  const SessionPtr& session = joiner.call.session();
  const v1::LauncherJoin& launcher = joiner.request.launcher();
  const Run* run = launchers_.run();
  // The store may have given it a place already, in a reply that was lost.
  if (const Assignment* held = FindAssignment(*session);
      run != nullptr && held != nullptr && held->attempt == attempt_ && !held->attached &&
      !(launcher.report().has_place() && launcher.report().attempt().id() == run->attempt().id())) {
    AnswerWithPlace(joiner, held->ranks);
    return true;
  }
  if (const absl::Status applied = ApplyReport(session, launcher.report()); !applied.ok()) {
    joiner.call.Fail(applied);
    return true;
  }
  run = launchers_.run();
  std::optional<v1::Problem> refusal = launchers_.Refusal(
      *session, launcher.report(), /*may_be_spare=*/joiner.request.world().max() > 1);
  if (!refusal)
    refusal =
        launchers_.RefusalForStop(launcher, /*may_be_spare=*/joiner.request.world().max() > 1);
  const bool is_running = run != nullptr ? !run->over() && !run->nodes().in_contact().empty()
                                         : attempt_ != nullptr && attempt_->running();
  if (launcher.fail_if_busy() && (is_running || rendezvous_.size() > 0)) {
    refusal = MakeProblem(v1::Problem::CONFLICT,
                          absl::StrCat("another launch is using job ", Quoted(name_)));
  }
  if (refusal) joiner.call.Fail(*refusal);
  return refusal.has_value();
}

void Job::AnswerWithPlace(const Joiner& joiner, const RankSet& ranks) {
  v1::Reply reply;
  const v1::Membership& membership = *reply.mutable_membership() = attempt_->MembershipOf(ranks);
  if (joiner.request.has_launcher()) {
    const v1::NodeReport& earlier = joiner.request.launcher().report();
    v1::NodeReport report;
    *report.mutable_attempt() = launchers_.run()->attempt();
    report.mutable_place()->set_node_rank(membership.node_rank());
    report.mutable_place()->set_rank(membership.rank());
    *report.mutable_contact() = earlier.contact();
    report.set_work(earlier.work());
    report.set_launch_id(earlier.launch_id());
    *report.mutable_kept_output() = earlier.kept_output();
    v1::NodeReport::KeptOutput& kept = *report.add_kept_output();
    kept.set_attempt(membership.attempt());
    kept.set_rank(membership.rank());
    kept.set_rank_count(membership.rank_count());
    launchers_.Apply(*joiner.call.session(), report);
    *reply.mutable_run() = launchers_.StateFor(*joiner.call.session(), report.attempt().id());
    if (const Session& session = *joiner.call.session();
        session.process().host() != session.given_host()) {
      reply.mutable_run()->set_own_name(session.process().host());
    }
    if (const std::optional<v1::Problem>& warning = launchers_.run()->warning())
      *reply.mutable_run()->mutable_warning() = *warning;
    if (const PastAttempts& past = launchers_.past_attempts();
        past.size() > 0 && past[past.size() - 1].run_id() == membership.run_id()) {
      *reply.mutable_run()->mutable_notes() = past[past.size() - 1].notes();
    }
    for (const auto& [rank, member] : attempt_->members()) {
      if (membership.node_rank() != 0) break;
      reply.mutable_run()->mutable_addresses()->MergeFrom(member.session->process().addresses());
    }
  }
  joiner.call.Answer(std::move(reply));
}

void Job::StartRunAttempt(const Rendezvous::Roster& roster) {
  if (!roster.front().first.request.has_launcher()) return launchers_.RetireRun();
  const auto network_of = [](const auto& entry) -> const std::string& {
    return entry.first.request.launcher().report().contact().network();
  };
  v1::AttemptInfo info;
  info.set_run_id(attempt_->spec().run_id);
  info.set_number(attempt_->spec().number);
  info.set_id(context_.random());
  info.set_restart_count(attempt_->spec().restart_count);
  info.set_node_count(attempt_->node_count());
  info.set_world_size(attempt_->world_size());
  *info.mutable_lease() = ToProto(context_.options.limits.silence);
  info.set_one_host(std::all_of(roster.begin(), roster.end(), [&](const auto& entry) {
    return network_of(entry) == network_of(roster.front());
  }));
  *info.mutable_run_started() = *info.mutable_started() = ToProto(context_.now);
  if (const Run* last = launchers_.run();
      last != nullptr && last->attempt().run_id() == info.run_id()) {
    last->PassOn(info);
    ++context_.restarts[last->Describe().result()];
  }
  std::vector<std::string> hosts;
  for (const auto& [joiner, placement] : roster)
    hosts.push_back(joiner.call.session()->process().host());
  Run& run = launchers_.StartAttempt(info, /*is_latest=*/true);
  run.SetHosts(std::move(hosts));
  run.SetWarning(DescribeUnlistedHosts(roster));
  launchers_.AdoptNewcomers();
}

}  // namespace muster::core
