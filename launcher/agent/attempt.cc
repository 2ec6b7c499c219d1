#include "launcher/agent/attempt.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/system/child_process.h"
#include "base/time.h"
#include "launcher/agent/follower.h"
#include "launcher/agent/host_policy.h"
#include "launcher/agent/leader.h"
#include "launcher/agent/restart_policy.h"
#include "proto/attempt_result.h"
#include "watch/diagnose.h"

namespace muster::launcher {
namespace {

// An ending is printed once the store has confirmed it, so that every node prints the same. If the
// store takes longer than this, it is printed anyway.
constexpr absl::Duration kConfirmationWait = absl::Milliseconds(500);
// The last ending is printed as the launcher exits. If that takes longer than this, it is printed
// beforehand too.
constexpr absl::Duration kExitWait = absl::Seconds(1);
// Before a failure costs a host its place, the other nodes' workers get this long to fail too.
constexpr absl::Duration kAlikeFailureTime = absl::Seconds(2);
// PyTorch alone takes seconds to import.
constexpr absl::Duration kSlowPreloading = absl::Seconds(20);

AttemptFacts FactsOf(const v1::Reply& placement, absl::Time now) {
  v1::NodeReport::Place place;
  place.set_node_rank(placement.membership().node_rank());
  place.set_rank(placement.membership().rank());
  place.set_rank_count(placement.membership().rank_count());
  const auto& addresses = placement.membership().addresses();
  return {
      placement.run().attempt(), place, now, placement.run(), {addresses.begin(), addresses.end()}};
}

std::unique_ptr<Peers> MakePeers(Context& context, StoreContact& store, AttemptFacts& facts,
                                 const WorkerGroup& workers, NodeWatch& watch,
                                 uint32_t& failed_calls) {
  if (facts.place.node_rank() != 0)
    return std::make_unique<Follower>(context, store, facts, workers, watch);
  return std::make_unique<Leader>(context, store, facts, workers, watch, failed_calls);
}

std::string DescribeDeath(const std::string& node) {
  return absl::StrCat("the launcher of ", node, " was killed or crashed");
}

// A scheduler may signal the workers at the same time as their launcher, and they may die first.
bool MayFollowFromSignal(const v1::Ending& ending, int signal) {
  if (!IsWorkersFailure(ending) || !ending.has_failed_worker()) return false;
  return IsExitBySignal(ending.failed_worker().exit_code(), signal) || !CulpritOf(ending);
}

}  // namespace

Attempt::Attempt(Context& context, StoreContact& store, const v1::Reply& placement,
                 uint32_t& failed_calls)
    : context_(context),
      store_(store),
      facts_(FactsOf(placement, context.now)),
      workers_(context, RankSet::Span(facts_.place.rank(), facts_.place.rank_count())),
      watch_(context, store, facts_.place),
      peers_(MakePeers(context, store, facts_, workers_, watch_, failed_calls)),
      death_checker_(context) {
  peers_->OnStoreNews();
  // The store knows what it has just said.
  facts_.report_due = false;
}

void Attempt::On(const Event& event) {
  peers_->On(event);
  death_checker_.On(event);
  watch_.On(event);
  std::visit(
      [this](const auto& specific) {
        if constexpr (requires { workers_.On(specific); }) workers_.On(specific);
      },
      event);
  if (const auto* signal = std::get_if<SignalReceived>(&event); signal && signal->stops) {
    if (stop_signal_ == 0) stop_signal_ = signal->number;
  } else if (const auto* started = std::get_if<WorkersStarted>(&event)) {
    facts_.own_error.Update(started->pids.status());
  } else if (const auto* finding = std::get_if<WorkerStoreFinding>(&event)) {
    OnFinding(finding->problem);
  } else if (const auto* connected = std::get_if<StoreConnected>(&event)) {
    facts_.report_due = true;
    if (connected->is_new_session && (store_knows_stop_ || workers_.finished()))
      may_be_superseded_ = may_be_superseded_ || facts_.state.has_outsiders();
  } else if (std::holds_alternative<LeaseRanOut>(event)) {
    EndForLostLease();
    context_.Warn(*lost_lease_ + ", so its workers are killed: the job may go on without them");
  }
}

void Attempt::OnFinding(const v1::Problem& finding) {
  if (facts_.proposal || facts_.place.node_rank() != 0) return;
  // A long wait for a key is not shown, since it is often what the script means to do.
  const bool worth_showing = finding.expected() > 0 || finding.code() == v1::Problem::CONFLICT;
  const std::string text = worth_showing ? ToError(finding).Text() : "";
  if (text.empty() && shown_notice_.empty()) return;
  if (worth_showing) context_.Waiting(text);
  shown_notice_ = text;
  v1::Request request;
  *request.mutable_notice() = worth_showing ? finding : v1::Problem();
  if (store_.connected()) store_.Call(std::move(request), context_.now);
}

void Attempt::OnStoreNews(const v1::RunState& state, absl::Time sent) {
  if (state.replaced()) {
    if (!std::exchange(replaced_, true) && workers_.state() == v1::NodeReport::RUNNING) {
      context_.Warn(absl::StrCat("job ", Quoted(context_.config.job), " has gone on from attempt ",
                                 facts_.info.number(), " without this node",
                                 workers_.started() ? ", so its workers are killed" : ""));
    }
    return;
  }
  const bool had_outsiders = facts_.state.has_outsiders() && may_be_superseded_;
  facts_.state = state;

  if (had_outsiders) facts_.state.set_has_outsiders(true);
  if (state.renewed()) stores_lease_end_ = std::max(stores_lease_end_, sent + facts_.lease());
  left_.Add(RankSet::Parse(state.left_nodes()).value_or(RankSet()));
  if (state.has_ending() &&
      (!facts_.succeeded() || state.ending().ending().outcome() == v1::Ending::FINISHED)) {
    facts_.proposal = state.ending();
    facts_.confirmed = true;
  }
  peers_->OnStoreNews();
  if (facts_.place.node_rank() == 0) return;
  const std::string notice = state.has_notice() ? ToError(state.notice()).Text() : "";
  if (std::exchange(shown_notice_, notice) != notice && !notice.empty()) context_.Waiting(notice);
}

void Attempt::Advance() {
  RenewLease();
  peers_->Advance();
  ProposeOwnEnding();
  DetectFailedNodes();
  ApplyRestartPolicy();
  if (replaced_) {
    workers_.Kill();
  } else if (facts_.succeeded() && stop_signal_ == 0) {
    workers_.Release();
  } else if (facts_.proposal) {
    if (!AwaitsOwnFailure() && !AwaitsOwnSignal()) workers_.Stop(facts_.proposal->ending().cause());
  } else {
    StartWorkersIfReady();
  }
  workers_.Advance();
  peers_->Flush();
  AnnounceEnding();
  if (workers_.state() != reported_state_ || workers_.succeeded().size() != reported_exits_)
    facts_.report_due = true;
}

void Attempt::RenewLease() {
  const absl::Duration lease = facts_.lease();
  const bool needs_lease =
      workers_.state() == v1::NodeReport::RUNNING && HasRivals() && !lost_lease_;
  // Workers that have not started need no lease, but the node gets only so long to obtain one.
  const auto deadline = [&] {
    return workers_.started() ? lease_end_ : std::max(lease_end_, facts_.placed_at + lease);
  };
  if (needs_lease && context_.now >= deadline()) return EndForLostLease();
  // Small gains are put off, since the keeper must be told of each.
  const absl::Time possible = std::max(stores_lease_end_, peers_->LastWord() + lease);
  if (possible - facts_.renewal_interval() / 4 > lease_end_ ||
      lease_end_ - context_.now < lease / 2)
    lease_end_ = std::max(lease_end_, possible);
  if (!needs_lease) return;
  workers_.SetLeaseEnd(lease_end_);
  context_.Due(deadline());
  // The last node to be working renews its lease by itself, which takes no event but a Tick.
  if (peers_->LastWord() == context_.now)
    context_.Due(lease_end_ - lease + facts_.renewal_interval());
}

void Attempt::EndForLostLease() {
  if (lost_lease_) return;
  const std::string time = DescribeDuration(facts_.lease());
  const bool was_paused = context_.lateness > facts_.lease() / 2;
  const std::string cause =
      was_paused
          ? absl::StrCat("the launcher of ", NameThisNode(), " was paused for over ", time)
          : absl::StrCat("the launcher of ", NameThisNode(), " had no word from the store or ",
                         peers_->NameUnheardNode(), " for ", time);
  // The keeper has the same deadline, and kills the workers unless they have all succeeded.
  lost_lease_ = cause;
  facts_.Propose(was_paused ? OwnLoss(cause) : Departure(EndingForLostNode(cause, "")));
}

void Attempt::ProposeOwnEnding() {
  if (facts_.proposal || replaced_) return;
  const AgentConfig& config = context_.config;
  const WorkerExited* failure = workers_.FailureToReport();
  const bool has_own_failure =
      failure != nullptr && failure->has_failed() && !IsExitBySignal(failure->code, stop_signal_);
  if (stop_signal_ != 0 && !workers_.finished() && !has_own_failure) {
    v1::Proposal proposal = Departure(EndingForStopSignal());
    if (store_.is_hosted_here() && config.store_kind == StoreKind::kHosted) {
      if (!config.is_alone())
        proposal.mutable_ending()->add_details("it hosts the job's store, so the job ends with it");
      proposal.mutable_ending()->set_last(true);
      proposal.clear_spares_to_resize();
    }
    facts_.Propose(std::move(proposal));
  } else if (!facts_.own_error.ok()) {
    facts_.Propose(Departure(
        EndingForError(facts_.place.node_rank(), config.node.host(), Error(facts_.own_error))));
  } else if (failure != nullptr) {
    facts_.Propose(ProposeFailure(
        watch::BlameFirstFailure(watch_.DescribeExit(*failure), facts_.info.world_size())));
  } else if (!workers_.started() && context_.Due(facts_.placed_at + SetUpTime())) {
    facts_.Propose(ProposeFailure(EndingWithCause(
        absl::StrCat("attempt ", facts_.info.number(), " could not be set up: ", NameThisNode(),
                     " had no word from ", peers_->NameUnheardNode()))));
  }
}

void Attempt::ApplyRestartPolicy() {
  if (!facts_.proposal || facts_.succeeded()) return;
  v1::Proposal& proposal = *facts_.proposal;
  if (!proposed_at_) {
    proposed_at_ = context_.now;
    healthy_for_ = watch_.HealthyTime(proposal.ending().hung());
  }
  // The store, a keeper and a worker's own client propose endings without knowing the policy.
  if (!proposal.has_healthy_for()) *proposal.mutable_healthy_for() = ToProto(healthy_for_);
  if (LimitRestarts(context_.config, facts_.info, workers_.own_failures(), proposal))
    facts_.report_due = true;
}

bool Attempt::AwaitsOwnSignal() {
  const v1::Ending::Trigger trigger = facts_.proposal->ending().trigger();
  return (trigger == v1::Ending::INTERRUPT || trigger == v1::Ending::PREEMPTION) &&
         workers_.started() && stop_signal_ == 0 &&
         !context_.Due(*proposed_at_ + context_.config.signal_skew);
}

bool Attempt::AwaitsOwnFailure() {
  const v1::Proposal& proposal = *facts_.proposal;
  // Of two failures at one moment, the store may choose the one on the last failure's host.
  const bool may_become_repeated = !facts_.confirmed && facts_.info.failures().has_suspect();
  if (!workers_.started() || workers_.finished() || !workers_.own_failures().empty() ||
      must_leave() || context_.now >= *proposed_at_ + kAlikeFailureTime ||
      proposal.ending().last() || proposal.ending().failed_worker().digest() == 0 ||
      !(may_become_repeated || MayChangeExclusions(facts_.info, proposal))) {
    return false;
  }
  return CanSpareNode(context_.config, facts_.info,
                      facts_.state.spares() + facts_.state.excluded()) &&
         !context_.Due(*proposed_at_ + kAlikeFailureTime);
}

void Attempt::DetectFailedNodes() {
  // Once its lease has ended, this node cannot tell whether a dead node had joined a later attempt.
  const bool may_judge = context_.now < lease_end_ && !replaced_ && !facts_.succeeded();
  for (const Suspect& dead :
       death_checker_.Check(may_judge ? peers_->Suspects() : std::vector<Suspect>())) {
    facts_.report_due = true;
    peers_->OnDead(dead.node_rank);
    if (peers_->HasFinished(dead.node_rank)) continue;
    facts_.Propose(Departure(
        EndingForLostNode(DescribeDeath(NameNode(dead.node_rank, dead.host)), dead.host)));
  }
  if (facts_.proposal || facts_.state.silent().empty() || !store_.Answers() ||
      !context_.Due(std::max(peers_->LastWord(), facts_.placed_at) + facts_.lease())) {
    return;
  }
  if (const std::optional<v1::Ending> ending = peers_->BlameSilentNode()) {
    facts_.Propose(
        ProposeDeparture(context_.config, facts_.info, *ending, facts_.state.silent_count()));
  }
}

absl::Duration Attempt::SetUpTime() const {
  return std::max(context_.config.timeout, 2 * facts_.lease());
}

bool Attempt::AwaitsPreloading() {
  if (context_.preloading.empty() || context_.Due(facts_.placed_at + SetUpTime() / 2)) return false;
  if (!announced_preloading_ && context_.Due(facts_.placed_at + kSlowPreloading)) {
    announced_preloading_ = true;
    context_.Waiting("the workers start once --preload has imported " + context_.preloading);
  }
  return true;
}

void Attempt::StartWorkersIfReady() {
  // The workers get at least half a lease, so that none is killed while it starts.
  if (!workers_.may_start() || !peers_->start() || AwaitsPreloading() ||
      (HasRivals() && lease_end_ - context_.now < facts_.lease() / 2)) {
    return;
  }
  const StartInfo& info = *peers_->start();
  StartWorkers start = {facts_.info,
                        facts_.place,
                        info,
                        peers_->master_port(),
                        HasRivals() ? lease_end_ : absl::InfiniteFuture(),
                        std::nullopt,
                        std::nullopt};
  if (!store_.is_hosted_here()) {
    v1::NodeReport report = ReportOfPlace();
    report.set_from_keeper(true);
    report.set_workers(v1::NodeReport::FINISHED);
    start.report_if_finished = report;
    report.set_workers(v1::NodeReport::STOPPED);
    report.mutable_last_word_age();
    *report.mutable_proposal() = OwnLoss(DescribeDeath(NameThisNode()));
    // If the restarts may have been refilled by then, the other nodes decide whether one is left.
    if (context_.config.restarts.refill_after == absl::InfiniteDuration())
      LimitRestarts(context_.config, facts_.info, {}, *report.mutable_proposal());
    start.report_if_stopped = report;
  }
  for (const std::string& warning : info.warnings()) context_.Warn(warning);
  if (facts_.info.node_count() > 1 || facts_.info.number() > 1) {
    context_.Info(absl::StrCat(
        "attempt ", facts_.info.number(), " of job ", Quoted(context_.config.job),
        ": this is node ", facts_.place.node_rank(), " of ", facts_.info.node_count(), ", with ",
        RankSet::Span(facts_.place.rank(), facts_.place.rank_count()).Describe(), " of ",
        facts_.info.world_size(), "; MASTER_ADDR=", Printable(info.master_address()),
        " MASTER_PORT=", start.master_port));
  }
  workers_.Start(std::move(start));
}

void Attempt::AnnounceEnding() {
  const std::optional<v1::Ending> ending = Ending();
  if (!ending && workers_.finished() && !announced_finish_) {
    if (!finished_at_) finished_at_ = context_.now;
    announced_finish_ = context_.Due(*finished_at_ + kProgressInterval);
    if (announced_finish_)
      context_.Info("this node's workers have finished; waiting for the other nodes'");
  }
  if (!ending || facts_.succeeded() || replaced_ || ending->cause() == announced_cause_) return;
  // A node that leaves prints its reason as it exits, but must not hide a worker's failure. If
  // that failure is secondary, the ending names its cause.
  if (must_leave() && !IsOwnWorkersFailure(*ending)) {
    const WorkerExited* failure = workers_.FailureToReport();
    if (failure == nullptr || !failure->has_failed() || !failure->is_secondary()) return;
  }
  if (!ended_at_) ended_at_ = context_.now;
  if (ending->last() ? !context_.Due(*ended_at_ + kExitWait)
                     : !facts_.confirmed && !context_.Due(*ended_at_ + kConfirmationWait)) {
    return;
  }
  PrintEnding();
}

void Attempt::PrintEnding() {
  const std::optional<v1::Ending> ending = Ending();
  if (!ending || std::exchange(announced_cause_, ending->cause()) == ending->cause()) return;
  if (ending->outcome() == v1::Ending::RESIZED)
    return context_.Info(Printable(ending->cause()) + "; restarting with the nodes that are here");
  Error error = DescribeEnding(*ending);
  if (!ending->last()) {
    const AgentConfig& config = context_.config;
    const absl::Duration delay = RestartDelay(config, facts_.info, *facts_.proposal);
    error.Note(absl::StrCat(
        "restart ",
        CountUsedRestarts(config, facts_.info, FromProto(facts_.proposal->healthy_for())) + 1,
        " of ", config.max_restarts, " follows",
        delay > absl::ZeroDuration() ? " after a pause of " + DescribeDuration(delay) : ""));
  }
  context_.Warn(error.Text());
}

std::optional<v1::Ending> Attempt::Ending() const {
  if (!facts_.proposal) return std::nullopt;
  return ResolvedProposal().ending();
}

v1::Proposal Attempt::ResolvedProposal() const {
  return ResolveProposal(*facts_.proposal, facts_.state.spares());
}

Exit Attempt::Result() const {
  const std::optional<v1::Ending> ending = facts_.succeeded() ? std::nullopt : Ending();
  Exit exit = {facts_.own_error};
  if (exit.status.ok()) {
    // After a signal, an ending is the reason to exit only if it would have ended the job anyway.
    const bool by_signal = stop_signal_ != 0 && (!ending || !ending->last());
    Error error =
        by_signal ? Failure(DescribeStopSignal()) : DescribeEnding(ending.value_or(v1::Ending()));
    if (by_signal && ending && IsOwnWorkersFailure(*ending))
      error.Note("before that, " + ending->cause());
    exit.status = error.Note(workers_.DescribeKilledWorkers());
    exit.ending = stop_signal_ != 0 && (by_signal || MayFollowFromSignal(*ending, stop_signal_))
                      ? EndingForStopSignal()
                      : ending;
  } else {
    exit.ending =
        EndingForError(facts_.place.node_rank(), context_.config.node.host(), Error(exit.status));
  }
  exit.cause = Error(exit.status).headline();
  exit.failed_local_rank = workers_.FindFailure(*exit.cause);
  exit.keep_hosting = store_.is_hosted_here() && stop_signal_ == 0 && ending &&
                      ending->outcome() == v1::Ending::RESIZED;
  return exit;
}

v1::NodeReport Attempt::ReportOfPlace() const {
  v1::NodeReport report;
  *report.mutable_attempt() = facts_.info;
  *report.mutable_place() = facts_.place;
  return report;
}

v1::NodeReport Attempt::TakeReport() {
  v1::NodeReport report = ReportOfPlace();
  facts_.report_due = false;
  report.set_workers(reported_state_ = workers_.state());
  reported_exits_ = workers_.succeeded().size();
  store_knows_stop_ = reported_state_ != v1::NodeReport::RUNNING;
  report.set_exited_ranks(workers_.succeeded().ToString());
  if (facts_.proposal) *report.mutable_proposal() = *facts_.proposal;
  std::set<uint32_t> digests;
  for (const v1::FailedWorker& failure : workers_.own_failures()) digests.insert(failure.digest());
  digests.erase(0);
  report.mutable_failure_digests()->Assign(digests.begin(), digests.end());
  *report.mutable_exclusions() = facts_.state.exclusions();
  if (stop_signal_ != 0) report.set_leaving_for(EndingForStopSignal().trigger());
  if (plan_) *report.mutable_plan() = *plan_;
  report.set_killed_ranks(workers_.killed_at_deadline().ToString());
  report.set_leaving(leaving_);
  RankSet dead = left_;
  dead.Add(death_checker_.dead());
  report.set_dead_nodes(dead.ToString());
  report.set_lease_holds(context_.now < lease_end_);
  report.set_may_be_superseded(may_be_superseded_);
  report.set_run_has_outsiders(facts_.state.has_outsiders());
  peers_->FillReport(report);
  return report;
}

void Attempt::Leave() {
  if (!std::exchange(leaving_, true)) facts_.report_due = true;
}

void Attempt::SetPlan(v1::RestartPlan plan) {
  // Otherwise the report that comes with the join is soon enough.
  if (!plan.readmit().empty() || plan.has_exclude()) facts_.report_due = true;
  plan_ = std::move(plan);
}

void Attempt::Close() {
  death_checker_.Check({});
  peers_->CloseLinks();
}

v1::Proposal Attempt::Departure(v1::Ending ending) const {
  return ProposeDeparture(context_.config, facts_.info, std::move(ending));
}

v1::Proposal Attempt::OwnLoss(std::string cause) const {
  return Departure(EndingForLostNode(std::move(cause), context_.config.node.host()));
}

v1::Ending Attempt::EndingForStopSignal() const {
  return EndingForSignal(DescribeStopSignal(), context_.config.node.host(), stop_signal_);
}

bool Attempt::IsOwnWorkersFailure(const v1::Ending& ending) const {
  return workers_.FindFailure(ending.cause()).has_value();
}

bool Attempt::HasRivals() const { return !context_.config.is_alone() || !store_.is_hosted_here(); }

std::string Attempt::DescribeStopSignal() const {
  return absl::StrCat("the launcher of ", NameThisNode(), " was stopped by ",
                      SignalName(stop_signal_));
}

std::string Attempt::NameThisNode() const {
  return NameNode(facts_.place.node_rank(), context_.config.node.host());
}

}  // namespace muster::launcher
