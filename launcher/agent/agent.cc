#include "launcher/agent/agent.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/system/child_process.h"
#include "base/time.h"
#include "launcher/agent/restart_policy.h"

namespace muster::launcher {
namespace {

// How long to wait before repeating a call that the store refused.
constexpr absl::Duration kRefusedCallPause = absl::Seconds(1);
// How long an exiting launcher waits for the store to take its last report.
constexpr absl::Duration kLastReportTime = absl::Seconds(5);
// How long after its own grace period the store's host waits for other nodes' workers to stop.
constexpr absl::Duration kHostLingerTime = absl::Seconds(5);

// Returns the ending that explains why a join has failed, if one does.
std::optional<v1::Ending> EndingBehind(const absl::Status& error, const Attempt* attempt) {
  if (const v1::Problem problem = ToProblem(error); problem.has_ending()) return problem.ending();
  const std::optional<v1::Ending> last = attempt != nullptr ? attempt->Ending() : std::nullopt;
  // The nodes have waited in vain for one to replace the node that went.
  return absl::IsDeadlineExceeded(error) && last && !last->culprit_hosts().empty() &&
                 !IsWorkersFailure(*last)
             ? last
             : std::nullopt;
}

}  // namespace

Agent::Agent(AgentConfig config, absl::Time now)
    : context_{std::move(config), now}, store_(context_), started_(now - context_.config.age) {
  BeginJoining();
}

Actions Agent::Step(const Event& event, absl::Time now) {
  if (exited_) return {};
  context_.lateness = std::max(now - context_.next_tick, absl::ZeroDuration());
  context_.now = now;
  context_.next_tick = absl::InfiniteFuture();
  Handle(event);
  if (attempt_ != nullptr && !exit_) AdvanceAttempt();
  if (attempt_ == nullptr && !exit_) spare_.Advance();
  if (!spare_.refusal().ok())
    Finish({.status = spare_.refusal(), .keep_hosting = store_.is_hosted_here()});
  if (store_.connected() && !exit_) SendReport();
  if (joining_ && !exit_) AdvanceJoining();
  exited_ = exit_ && output_requests_.MayExit();
  if (store_.connected() && !exited_) SendRenewal();
  if (exited_) {
    context_.Do(*exit_);
    context_.next_tick = absl::InfiniteFuture();
  }
  return std::exchange(context_.actions, {});
}

void Agent::Handle(const Event& event) {
  if (const auto* connected = std::get_if<StoreConnected>(&event)) {
    store_.On(*connected);
    ForgetCalls();
  } else if (const auto* disconnected = std::get_if<StoreDisconnected>(&event)) {
    store_.On(*disconnected);
    ForgetCalls();
  } else if (const auto* preloading = std::get_if<Preloading>(&event)) {
    context_.preloading = preloading->what;
  } else if (const auto* replied = std::get_if<StoreReplied>(&event)) {
    if (replied->id == report_.id) return OnReportReply(replied->reply);
    if (replied->id == renewal_.id) return OnRenewReply(replied->reply);
  } else if (const auto* signal = std::get_if<SignalReceived>(&event); signal && signal->stops) {
    if (attempt_ == nullptr) {
      const std::string cause = "stopped by " + SignalName(signal->number);
      return Finish(
          {.status = Failure(cause),
           .ending = EndingForSignal(cause, context_.config.node.host(), signal->number)});
    }
    joining_.reset();
    recovery_.reset();
  }
  output_requests_.On(event);
  spare_.On(event);
  if (recovery_) recovery_->On(event);
  if (attempt_ != nullptr) {
    attempt_->On(event);
  } else if (const auto* received = std::get_if<PeerReceived>(&event)) {
    context_.Do(ClosePeer{received->link});
  }
  if (!joining_) return;
  if (const v1::Reply* placement = joining_->On(event)) BeginAttempt(*placement);
}

void Agent::ForgetCalls() {
  report_ = renewal_ = {};
  seen_version_ = 0;
  report_status_.reset();
}

void Agent::OnReportReply(const v1::Reply& reply) {
  report_.id = 0;
  report_status_ = reply.has_error() ? ToStatus(reply.error()) : absl::OkStatus();
  if (reply.error().code() == v1::Problem::LIMIT) store_.WarnOfOutage(ToError(reply.error()));
  if (reply.has_error()) {
    report_.not_before = context_.now + kRefusedCallPause;
  } else {
    OnStoreNews(reply.run(), report_.sent);
  }
}

void Agent::OnRenewReply(const v1::Reply& reply) {
  renewal_.id = 0;
  absl::Status status = reply.has_error() ? ToStatus(reply.error()) : absl::OkStatus();
  // A store that has refused this node's report knows nothing that can be trusted about it.
  if (report_status_) status.Update(*report_status_);
  store_.NoteAnswer(status);
  if (!status.ok()) {
    renewal_.not_before = context_.now + kRefusedCallPause;
    return;
  }
  seen_version_ = reply.run().version();
  OnStoreNews(reply.run(), renewal_.sent);
  output_requests_.OnStoreNews(reply.run());
  if (run_ && run_->run_id() == reply.run().attempt().run_id()) spare_.OnStoreNews(reply.run());
}

void Agent::OnStoreNews(const v1::RunState& state, absl::Time sent) {
  if (attempt_ != nullptr) attempt_->OnStoreNews(state, sent);
  if (state.is_spare() && (!run_ || run_->number() <= state.attempt().number()))
    run_ = state.attempt();
  if (joining_) joining_->OnStoreNews(state, run_ && run_->run_id() == state.attempt().run_id());
}

void Agent::BeginAttempt(const v1::Reply& placement) {
  DropAttempt();
  joining_.reset();
  run_ = placement.run().attempt();
  // In an elastic job, a node no longer asks for its node rank after the first attempt. The nodes
  // keep the order that they had in the last one.
  v1::JoinRequest& join = context_.config.join;
  if (join.world().min() != join.world().max()) join.clear_position();
  if (const std::string& name = placement.run().own_name();
      !name.empty() && name != context_.config.node.host()) {
    context_.Info(Printable(absl::StrCat("other hosts of the job are called ",
                                         Quoted(context_.config.node.host()),
                                         " too, so this one goes by ", name)));
    context_.config.node.set_host(name);
  }
  store_.NotePlacement();
  store_.AnnounceHosting();
  spare_.Reset();
  for (const std::string& note : placement.run().notes()) context_.Info(Printable(note));
  if (placement.run().has_warning()) context_.Warn(ToError(placement.run().warning()).Text());
  attempt_ = std::make_unique<Attempt>(context_, store_, placement, failed_calls_);
  output_requests_.NotePlace(run_->number(), attempt_->facts().place);
}

void Agent::DropAttempt() {
  if (recovery_) attempt_->PrintEnding();
  recovery_.reset();
  if (attempt_ != nullptr) attempt_->Close();
  attempt_.reset();
  others_worked_at_.reset();
  exit_began_.reset();
  ForgetCalls();
}

void Agent::BeginJoining() {
  if (attempt_ != nullptr && attempt_->facts().place.node_rank() == 0)
    context_.Do(CloseWorkerStore{});
  joining_.emplace(context_, store_, [this] { return MakeJoin(); });
}

void Agent::AdvanceAttempt() {
  Attempt& attempt = *attempt_;
  attempt.Advance();
  const WorkerGroup& workers = attempt.workers();
  const std::optional<v1::Ending> ending = attempt.Ending();
  if (!ending && !attempt.replaced()) store_.AnnounceOutages(lease());

  if (attempt.must_leave()) {
    if (!workers.gone() || !MayGo()) return;
    attempt.Leave();
    if (StoreIsInformed()) Finish(attempt.Result());
  } else if (attempt.facts().succeeded()) {
    joining_.reset();
    if (workers.gone() && (attempt.facts().confirmed || StoreIsInformed())) Finish({});
  } else if (attempt.replaced()) {
    if (!workers.gone()) return;
    if (!joining_) BeginJoining();
    DropAttempt();
  } else if (!ending) {
    if (workers.finished()) AwaitOtherNodes();
  } else if (workers.gone() && ending->last()) {
    // Until the store has confirmed the ending, it may choose another, so a join stays open.
    if (attempt.facts().confirmed) joining_.reset();
    if (HasRecovered() && MayGo() && StoreIsInformed()) Finish(attempt.Result());
  } else if (workers.gone() && !joining_ && HasRecovered()) {
    BeginJoining();
  }
}

bool Agent::HasRecovered() {
  if (!recovery_) recovery_.emplace(context_, store_, *attempt_);
  // There is no point in pausing for a restart that cannot come.
  return recovery_->Advance() || store_.IsGoneForGood(lease());
}

void Agent::AwaitOtherNodes() {
  const bool others_work =
      attempt_->HasWordOfOthers() || (store_.Answers() && attempt_->facts().state.working() > 0);
  if (others_work || !others_worked_at_) others_worked_at_ = context_.now;
  // Word from the other nodes grows old without any event, so look again in a while.
  context_.Due(context_.now + attempt_->facts().renewal_interval());
  if (others_work) return;
  Error error(absl::StatusCode::kDeadlineExceeded,
              "this node's workers succeeded, but it cannot learn whether the other nodes' did");
  const bool store_is_gone = store_.IsGoneForGood(lease());
  if (!store_is_gone && !context_.Due(*others_worked_at_ + context_.config.timeout)) return;
  // The job may have succeeded, so an upload that the workers left running is not cut short.
  if (!attempt_->workers().gone()) context_.Do(ReleaseLeftovers{});
  if (store_is_gone) return Finish({DescribeLostStore(Failure(error.headline()))});
  Finish({error
              .Note("it has had no word from them for " +
                    DescribeDuration(context_.now - *others_worked_at_))
              .Note(store_.Answers() ? "the store has lost them too"
                                     : store_.DescribeOutage().headline())
              .Hint("see their output, or the job's checkpoints, before you run it again")});
}

bool Agent::MayGo() {
  const AttemptFacts& facts = attempt_->facts();
  if (attempt_->replaced() || facts.succeeded()) return true;
  const absl::Time stop_deadline = attempt_->workers().stop_deadline();
  // Node 0 holds the workers' store, so it stays while others train, for as long as it may.
  const bool is_needed = store_.is_hosted_here() || facts.place.node_rank() == 0;
  if (!facts.proposal) return !is_needed || context_.Due(stop_deadline);
  // Workers that are saving a checkpoint need the store to keep their leases.
  const bool others_stop =
      facts.state.working() > 0 || !facts.confirmed || facts.report_due || report_.id != 0;
  return !store_.is_hosted_here() || !others_stop || !store_.connected() ||
         context_.Due(stop_deadline + kHostLingerTime);
}

bool Agent::StoreIsInformed() {
  if (!exit_began_) exit_began_ = context_.now;
  const AttemptFacts& facts = attempt_->facts();
  const bool has_answered = report_status_ && report_.id == 0 && !facts.report_due;
  // Spares learn the result only from the store, so it is worth waiting for if there are any.
  const absl::Duration failover = store_.failover_time();
  const bool is_needless = !store_.connected() &&
                           facts.state.spares() + facts.state.excluded() == 0 &&
                           context_.Due(store_.lost_at() + std::max(kResumeGrace, failover));
  if (has_answered) return true;
  if (!is_needless && !context_.Due(*exit_began_ + std::max(kLastReportTime, failover)))
    return false;
  if (failover > absl::ZeroDuration() && !exit_) {
    context_.Warn(Failure("no store has recorded how this node ended, so it may be listed as lost")
                      .Note(store_.DescribeOutage().headline())
                      .Text());
  }
  return true;
}

void Agent::AdvanceJoining() {
  joining_->Advance();
  if (const std::optional<absl::Status> result = joining_->result()) {
    if (result->ok() && attempt_ == nullptr) {
      const char* without = "needing this spare node";
      if (spare_.exclusion()) without = "this node, which was excluded";
      if (context_.config.is_left_out) without = "this node, which did not pass the check";
      context_.Info(absl::StrCat("the job finished without ", without));
    }
    // The other nodes' store must outlive a node that is refused while they train.
    return Finish({.status = *result,
                   .keep_hosting = store_.is_hosted_here() && run_ && attempt_ == nullptr &&
                                   absl::IsInternal(*result) && !ToProblem(*result).has_ending(),
                   .ending = EndingBehind(*result, attempt_.get())});
  }
  if (!run_ || !store_.IsGoneForGood(lease())) return;
  if (attempt_ == nullptr) {
    return Finish({DescribeLostStore(
        {absl::StatusCode::kUnavailable, "this spare cannot learn how the job ended"})});
  }
  Exit exit = attempt_->Result();
  exit.status = DescribeLostStore(Error(exit.status));
  Finish(std::move(exit));
}

Error Agent::DescribeLostStore(Error error) const {
  return error.Note("the node that hosted the job's store is gone, so the job cannot restart")
      .Note(store_.DescribeOutage().headline())
      .Hint("to survive the loss of any node, use `muster serve` or --addr file:///shared/path");
}

void Agent::Finish(Exit exit) {
  if (exit_) return;
  joining_.reset();
  recovery_.reset();
  spare_.Reset();
  exit.attempt = run_;
  exit.job = context_.config.job;
  exit_ = std::move(exit);
}

absl::Duration Agent::lease() const { return run_ ? FromProto(run_->lease()) : kSilenceLimit; }

void Agent::SendReport() {
  const bool was_refused = report_status_ && !report_status_->ok();
  if (attempt_ == nullptr || report_.id != 0 || !(attempt_->facts().report_due || was_refused) ||
      !context_.Due(report_.not_before)) {
    return;
  }
  v1::Request request;
  *request.mutable_report() = MakeReport();
  report_ = {store_.Call(std::move(request), context_.now), context_.now};
}

void Agent::SendRenewal() {
  const bool reaches_leader = joining_ && joining_->reaches_leader();
  const bool has_news = (reaches_leader && !renewal_says_reaches_leader_) || spare_.has_news();
  if ((renewal_.id != 0 && !has_news) || !context_.Due(renewal_.not_before)) return;
  const absl::Duration interval = lease() / kRenewalsPerLease;
  v1::Request request;
  v1::RenewRequest& renew = *request.mutable_renew();
  renew.set_seen_version(seen_version_);
  *renew.mutable_timeout() = ToProto(interval);
  renew.set_reaches_leader(renewal_says_reaches_leader_ = reaches_leader);
  if (spare_.exclusion()) *renew.mutable_exclusion() = *spare_.exclusion();
  renew.set_is_unchecked(spare_.is_unchecked());
  spare_.NoteSent();
  if (attempt_ != nullptr) {
    const std::optional<v1::Ending> ending = attempt_->Ending();
    renew.set_attempt_id(attempt_->facts().info.id());
    renew.set_run_goes_on(!attempt_->workers().finished() && !attempt_->must_leave() &&
                          !(ending && ending->last()));
  }
  renewal_ = {store_.Call(std::move(request), context_.now + interval), context_.now};
  store_.ExpectAnswer(context_.now + interval);
  // These ask for a Tick at the time when the answer would be late.
  if (attempt_ != nullptr) store_.Answers();
}

v1::NodeReport Agent::MakeReport() {
  const AgentConfig& config = context_.config;
  v1::NodeReport report;
  if (attempt_ != nullptr) {
    report = attempt_->TakeReport();
    *report.mutable_world() = config.join.world();
    *report.mutable_agree() = config.join.agree();
  } else if (run_) {
    *report.mutable_attempt() = *run_;
  }
  report.set_work(config.join.work());
  *report.mutable_contact() = store_.DescribeContact();
  report.set_launch_id(config.launch_id);
  output_requests_.FillReport(report);
  return report;
}

v1::JoinRequest Agent::MakeJoin() {
  v1::JoinRequest join = context_.config.join;
  v1::LauncherJoin& launcher = *join.mutable_launcher();
  launcher.set_protocol(kLauncherProtocolVersion);
  *launcher.mutable_report() = MakeReport();
  if (spare_.exclusion()) *launcher.mutable_exclusion() = *spare_.exclusion();
  launcher.set_is_unchecked(spare_.is_unchecked());
  *launcher.mutable_age() = ToProto(std::min(context_.now - started_, kTimeoutMax));
  launcher.set_fail_if_busy(!run_ && !context_.config.fallback_job.empty());
  return join;
}

}  // namespace muster::launcher
