#include "launcher/agent/joining.h"

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kRetryPause = absl::Milliseconds(200);
constexpr absl::Duration kFullStorePause = absl::Seconds(1);
// How long after a join's deadline to wait for the store to say what it was waiting for.
constexpr absl::Duration kDiagnosisTime = absl::Seconds(3);
constexpr absl::Duration kLeaderSearchPause = absl::Seconds(1);
// A spare gives up once the leader has been alive, but out of its reach, for this long.
constexpr absl::Duration kUnreachableTime = absl::Seconds(3);

}  // namespace

Joining::Joining(Context& context, StoreContact& store, std::function<v1::JoinRequest()> make_join)
    : context_(context),
      store_(store),
      make_join_(std::move(make_join)),
      started_(context.now),
      deadline_(context.now + context.config.timeout) {}

const v1::Reply* Joining::On(const Event& event) {
  if (std::holds_alternative<StoreDisconnected>(event) ||
      std::holds_alternative<StoreConnected>(event)) {
    call_ = 0;
    run_is_working_ = false;
  }
  if (const auto* found = std::get_if<LeaderFound>(&event)) OnLeaderFound(*found);
  const auto* replied = std::get_if<StoreReplied>(&event);
  if (replied == nullptr || replied->id != call_) return nullptr;
  const v1::Reply& reply = replied->reply;
  if (reply.has_progress()) {
    if (!(is_excluded_ || context_.config.is_left_out) || !reply.progress().queued())
      context_.Waiting(ToError(reply.progress()).Text());
    return nullptr;
  }
  call_ = 0;
  if (reply.has_error()) {
    OnError(reply.error());
  } else if (!reply.run().has_attempt()) {
    result_ = Error(absl::StatusCode::kFailedPrecondition,
                    "the store is from an earlier release of muster than this launcher")
                  .Hint("run the same release of muster on every node and for the store");
  } else {
    if (given_up_rank_ && *given_up_rank_ != reply.membership().node_rank()) {
      context_.Warn(absl::StrCat("another node also has node rank ", *given_up_rank_,
                                 ", so this one runs as node ", reply.membership().node_rank()));
    }
    return &reply;
  }
  return nullptr;
}

void Joining::OnError(const v1::Problem& problem) {
  AgentConfig& config = context_.config;
  const bool is_elastic = config.join.world().min() < config.join.world().max();
  const v1::Problem::Code code = problem.code();
  if (code == v1::Problem::RUN_OVER) {
    result_ = absl::OkStatus();
  } else if (code == v1::Problem::TIMED_OUT) {
    // A spare waits for as long as the job runs.
    if (!config.is_alone() && (problem.queued() || run_is_working_))
      deadline_ = context_.now + config.timeout;
    if (deadline_ == call_deadline_) result_ = ToStatus(problem);
  } else if (code == v1::Problem::CONFLICT && asked_for_fallback_) {
    context_.Info(absl::StrCat("another launch is using job ", Quoted(config.job),
                               ", so this one runs as job ", Quoted(config.fallback_job),
                               "; choose a name with --job"));
    config.job = std::exchange(config.fallback_job, "");
    store_.On(StoreDisconnected{absl::UnavailableError("cannot reach the store")});
    context_.Do(SwitchJob{config.job});
  } else if (code == v1::Problem::CONFLICT && config.node_rank_may_repeat &&
             config.join.has_position() && !asked_as_part_of_run_) {
    given_up_rank_ = config.join.position();
    config.join.clear_position();
    // Without a node rank, only its command shows that it belongs to an unnamed job.
    auto& stated = *config.join.mutable_launcher()->mutable_stated();
    config.join.mutable_agree()->insert(stated.begin(), stated.end());
    stated.clear();
  } else if (code == v1::Problem::CONFLICT && is_elastic && config.join.has_position()) {
    config.join.clear_position();  // Another node took that node rank when the job shrank.
  } else if (code == v1::Problem::LIMIT && asked_as_part_of_run_ && context_.now < deadline_) {
    // A run is worth waiting for while the store's disk is full.
    if (std::exchange(shown_refusal_, problem.message()) != problem.message())
      context_.Waiting(ToError(problem).Text());
    next_call_ = context_.now + kFullStorePause;
  } else if (code == v1::Problem::NO_STORE && context_.now < deadline_) {
    next_call_ = context_.now + kRetryPause;
  } else {
    result_ = ToStatus(problem);
  }
}

void Joining::OnStoreNews(const v1::RunState& state, bool is_in_run) {
  run_is_working_ = is_in_run && state.working() + state.preparing() > 0;
  is_excluded_ = is_in_run && state.has_exclusion();
  if (run_is_working_) deadline_ = context_.now + context_.config.timeout;
  if (std::exchange(tried_attempt_, state.attempt().id()) != tried_attempt_ ||
      !state.has_leader()) {
    search_ = 0;
    reaches_leader_ = false;
    unreachable_since_.reset();
  }
  leader_ = state.has_leader() && state.is_spare() && !context_.config.is_left_out
                ? std::optional(state.leader())
                : std::nullopt;
  leader_heard_ = state.has_leader_silence() ? context_.now - FromProto(state.leader_silence())
                                             : absl::InfinitePast();
}

void Joining::OnLeaderFound(const LeaderFound& found) {
  if (found.id != search_) return;
  search_ = 0;
  next_search_ = context_.now + kLeaderSearchPause;
  reaches_leader_ = found.address.ok();
  unreachable_ = found.address.status();
  if (!reaches_leader_ && !unreachable_since_) unreachable_since_ = context_.now;
}

void Joining::Advance() {
  if (!result_ && !reaches_leader_ && unreachable_since_ &&
      leader_heard_ >= *unreachable_since_ + kUnreachableTime) {
    result_ = Error(unreachable_).Note("the job goes on without this node");
  }
  if (result_) return;
  if (leader_ && !reaches_leader_ && search_ == 0 && context_.Due(next_search_)) {
    reaches_leader_ = leader_->network() == context_.config.node.network();
    if (!reaches_leader_) search_ = store_.SearchFor(*leader_, /*needs_worker_store=*/false);
  }
  if (!store_.connected()) return AwaitStore();
  shown_outage_.clear();
  if (call_ == 0 && context_.Due(next_call_)) {
    v1::Request request;
    *request.mutable_join() = make_join_();
    *request.mutable_join()->mutable_timeout() = ToProto(context_.config.timeout);
    asked_for_fallback_ = request.join().launcher().fail_if_busy();
    asked_as_part_of_run_ = request.join().launcher().report().has_attempt();
    call_ = store_.Call(std::move(request), call_deadline_ = deadline_);
  }
  // A launcher that was paused reads what the store has sent meanwhile before it gives up.
  if (context_.lateness > kDiagnosisTime) started_ = context_.now;
  if (context_.Due(std::max(deadline_, started_) + kDiagnosisTime))
    result_ = store_.DescribeOutage();
}

void Joining::AwaitStore() {
  Error outage = store_.DescribeOutage();
  const absl::Time since = std::max(started_, store_.lost_at());
  if (!store_.refusal().ok()) {
    result_ = store_.refusal();
  } else if (context_.Due(std::max(deadline_, since + kDiagnosisWait))) {
    result_ = outage.Note("gave up after " + DescribeDuration(context_.now - since));
  } else if (context_.Due(since + kProgressInterval) &&
             std::exchange(shown_outage_, outage.headline()) != outage.headline()) {
    context_.Waiting(outage.Text());
  }
}

}  // namespace muster::launcher
