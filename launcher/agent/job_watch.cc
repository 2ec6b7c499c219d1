#include "launcher/agent/job_watch.h"

#include <algorithm>
#include <csignal>

#include "base/limits.h"
#include "launcher/agent/restart_policy.h"
#include "watch/diagnose.h"
#include "watch/stacks.h"

namespace muster::launcher {
namespace {

// A rank that is exiting gets this long to do so, since its exit code may show it to be the cause.
constexpr absl::Duration kExitingRankTime = absl::Seconds(2);
// Meanwhile the nodes are asked again whenever the time since the failure has doubled, but within
// these bounds.
constexpr absl::Duration kFailureSurveyPauseMin = absl::Milliseconds(5);
constexpr absl::Duration kFailureSurveyPauseMax = absl::Milliseconds(200);
// While the job is quiet, its diagnosis is renewed at --stall-warning, but within these bounds.
constexpr absl::Duration kStallSurveyPauseMin = absl::Seconds(2);
constexpr absl::Duration kStallSurveyPauseMax = absl::Seconds(30);
// Two nodes' word of the same moment may differ by this much, through polls and delays.
constexpr absl::Duration kProgressTolerance = absl::Seconds(1);
constexpr absl::Duration kStragglerSearchPause = absl::Seconds(2);
// Ranks that the launchers did not start get this long to appear. The workers are then looked at
// from time to time, until the last of these has passed.
constexpr absl::Duration kExtraRanksTime = absl::Seconds(5);
constexpr absl::Duration kUnfilledSurveyPause = absl::Seconds(2);
constexpr absl::Duration kUnfilledSurveysTime = absl::Minutes(1);

}  // namespace

JobWatch::JobWatch(Context& context, StoreContact& store, AttemptFacts& facts, NodeWatch& own_node,
                   const std::vector<NodeInfo>& nodes, Broadcast broadcast)
    : context_(context),
      store_(store),
      facts_(facts),
      own_node_(own_node),
      broadcast_(std::move(broadcast)),
      progress_at_(context.now),
      mistakes_(facts.info.world_size()),
      shares_(facts.info.world_size()) {
  for (uint32_t rank = 0; const NodeInfo& node : nodes) {
    const uint32_t count = std::min(node.workers(), facts.info.world_size() - rank);
    nodes_.push_back({node.host(), rank, count});
    rank += count;
  }
}

void JobWatch::OnActivity(uint32_t node_rank, const Activity& activity) {
  const Node& node = nodes_[node_rank];
  if (!activity.has_quiet_for()) {
    progress_at_ = context_.now;
  } else if (activity.quiet_for().seconds() >= 0) {
    // A node's quiet time leaves out its own pauses, so only a recent move is worked out from it.
    const absl::Duration quiet_for = FromProto(activity.quiet_for());
    if (quiet_for < quiet_limit() || quiet_for < facts_.renewal_interval() + kProgressTolerance)
      progress_at_ = std::max(progress_at_, context_.now - quiet_for);
  }
  const bool is_measured = std::cmp_equal(activity.waiting_size(), node.rank_count) &&
                           std::cmp_equal(activity.waiting_before_size(), node.rank_count);
  for (int i = 0; std::cmp_less(i, node.rank_count); ++i) {
    std::optional<watch::WaitingShares>& shares = shares_[node.first_rank + static_cast<size_t>(i)];
    has_new_shares_ = has_new_shares_ || is_measured || shares;
    shares.reset();
    if (is_measured) shares = {activity.waiting(i), activity.waiting_before(i)};
  }
}

void JobWatch::OnFailure(uint32_t node_rank, const watch::RankReport& failure) {
  if (failure_ || failure.rank() - nodes_[node_rank].first_rank >= nodes_[node_rank].rank_count)
    return;
  failure_ = failure;
  failed_at_ = context_.now;
}

void JobWatch::OnAnswer(uint32_t node_rank, const Answer& answer) {
  const Node& node = nodes_[node_rank];
  OnActivity(node_rank, answer.activity());
  for (const watch::RankReport& report : answer.reports()) {
    if (report.has_start_up() && report.rank() - node.first_rank < node.rank_count)
      OnMistake(mistakes_.Add(node_rank, report));
  }
  for (std::optional<Survey>* survey :
       {&stall_survey_, &failure_survey_, &stacks_survey_, &unfilled_survey_}) {
    if (!*survey || (*survey)->id != answer.id()) continue;
    (*survey)->awaited.Remove(RankSet::Of(node_rank));
    for (const watch::RankReport& report : answer.reports()) {
      if (report.rank() - node.first_rank < node.rank_count)
        (*survey)->reports[report.rank()] = report;
    }
  }
}

JobWatch::Survey JobWatch::Ask(Question question) {
  question.set_id(context_.NewId());
  own_node_.Ask(question);
  PeerMessage message;
  *message.mutable_question() = question;
  Survey survey = {question.id(), context_.now + kSurveyTime, broadcast_(message),
                   watch::Reports(facts_.info.world_size())};
  survey.awaited.Add(RankSet::Of(0));
  for (uint32_t rank = 0; rank < survey.reports.size(); ++rank) survey.reports[rank].set_rank(rank);
  for (const Node& node : nodes_) {
    for (uint32_t i = 0; i < node.rank_count; ++i)
      survey.reports[node.first_rank + i].set_host(node.host);
  }
  context_.Due(survey.deadline);
  return survey;
}

void JobWatch::Advance() {
  OnActivity(0, own_node_.DescribeActivity());
  for (const Answer& answer : own_node_.TakeAnswers()) OnAnswer(0, answer);
  if (own_node_.failure()) OnFailure(0, *own_node_.failure());
  AdvanceStacks();
  if (facts_.proposal || !context_.config.watch.enabled) return;
  if (failure_) return AdvanceFailure();
  AdvanceUnfilledWorld();
  AdvanceStall();
  AdvanceStragglers();
}

void JobWatch::OnMistake(const std::optional<v1::Ending>& mistake) {
  if (!mistake || facts_.proposal) return;
  if (mistake->last()) return facts_.Propose(ProposeFailure(*mistake));
  context_.Warn(DescribeEnding(*mistake).Text());
}

void JobWatch::AdvanceUnfilledWorld() {
  if (!mistakes_.IsWorldUnfilled()) return;
  if (!unfilled_since_) {
    unfilled_since_ = context_.now;
    next_unfilled_survey_ = context_.now + kExtraRanksTime;
  }
  if (!unfilled_survey_ && context_.now < *unfilled_since_ + kUnfilledSurveysTime &&
      context_.Due(next_unfilled_survey_)) {
    // A question for stacks leaves the workers' hooks alone.
    Question question;
    question.set_wants_stacks(true);
    unfilled_survey_ = Ask(std::move(question));
  }
  if (!unfilled_survey_ || !IsOver(*unfilled_survey_)) return;
  OnMistake(mistakes_.JudgeUnfilledWorld(std::exchange(unfilled_survey_, std::nullopt)->reports));
  context_.Due(next_unfilled_survey_ = context_.now + kUnfilledSurveyPause);
}

void JobWatch::AdvanceFailure() {
  // Nothing that the other ranks could say would move the blame from a rank that crashed or was
  // killed, so the restart does not wait for them.
  if (failure_->exit().by_own_signal())
    return facts_.Propose(
        ProposeFailure(watch::BlameFirstFailure(*failure_, facts_.info.world_size())));
  if (!failure_survey_ && context_.Due(next_failure_survey_)) failure_survey_ = Ask({});
  if (!failure_survey_ || !IsOver(*failure_survey_)) return;
  watch::Reports reports = std::exchange(failure_survey_, std::nullopt)->reports;
  if (!reports[failure_->rank()].has_exit()) reports[failure_->rank()] = *failure_;
  if (watch::AwaitsExit(reports) && context_.now < failed_at_ + kExitingRankTime) {
    const absl::Duration pause =
        std::clamp(context_.now - failed_at_, kFailureSurveyPauseMin, kFailureSurveyPauseMax);
    context_.Due(next_failure_survey_ = context_.now + pause);
    return;
  }
  v1::Ending ending =
      watch::DiagnoseFailure(reports, failure_->rank(), mistakes_.DiagnoseUnmetWorlds(reports));
  if (IsExitBySignal(ending.failed_worker().exit_code(), SIGTERM) &&
      context_.now < failed_at_ + kLaunchersSignalTime) {
    context_.Due(next_failure_survey_ = failed_at_ + kLaunchersSignalTime);
    return;
  }
  facts_.Propose(ProposeFailure(std::move(ending)));
}

absl::Duration JobWatch::quiet_limit() const {
  return std::min(context_.config.watch.stall_warning, context_.config.watch.hang_timeout);
}

void JobWatch::AdvanceStall() {
  if (stall_.has_since() && progress_at_ > FromProto(stall_.since()) + kProgressTolerance) {
    Publish({});
    next_stall_survey_ = absl::InfinitePast();
  }
  if (stall_survey_ && IsOver(*stall_survey_))
    JudgeStall(std::exchange(stall_survey_, std::nullopt)->reports);
  if (!stall_survey_ && !facts_.proposal &&
      context_.Due(std::max(progress_at_ + quiet_limit(), next_stall_survey_))) {
    stall_survey_ = Ask({});
  }
}

void JobWatch::JudgeStall(const watch::Reports& reports) {
  // The answers may have shown that some node has moved since its last ping.
  if (context_.now < progress_at_ + quiet_limit()) return;
  std::optional<v1::Diagnosis> stall =
      watch::DiagnoseStall(reports, quiet_limit(), mistakes_.DiagnoseUnmetWorlds(reports));
  if (!stall) {
    absl::Duration all_idle_for = quiet_limit();
    for (const watch::RankReport& report : reports) {
      if (!report.has_exit()) all_idle_for = std::min(all_idle_for, FromProto(report.idle_for()));
    }
    progress_at_ = std::max(progress_at_, context_.now - all_idle_for);
    next_stall_survey_ = context_.now + kProgressTolerance;
    return Publish({});
  }
  const absl::Duration hang_timeout = context_.config.watch.hang_timeout;
  // This node's own quiet time leaves out any time for which the job was suspended.
  const absl::Duration time_left =
      hang_timeout -
      std::min(context_.now - progress_at_, FromProto(own_node_.DescribeActivity().quiet_for()));
  if (time_left <= absl::ZeroDuration()) {
    return facts_.Propose(ProposeFailure(watch::EndingForHang(*stall, hang_timeout)));
  }
  *stall->mutable_since() = stall_.has_since() ? stall_.since() : ToProto(progress_at_);
  Publish(*std::move(stall));
  next_stall_survey_ =
      context_.now +
      std::min(time_left, std::clamp(quiet_limit(), kStallSurveyPauseMin, kStallSurveyPauseMax));
}

void JobWatch::Publish(v1::Diagnosis stall) {
  if (stall.SerializeAsString() == stall_.SerializeAsString()) return;
  stall_ = std::move(stall);
  facts_.report_due = true;
  own_node_.Show(stall_);
  PeerMessage message;
  *message.mutable_stall() = stall_;
  broadcast_(message);
}

void JobWatch::AdvanceStragglers() {
  if (!has_new_shares_ || context_.now < next_straggler_search_) return;
  has_new_shares_ = false;
  next_straggler_search_ = context_.now + kStragglerSearchPause;
  std::vector<v1::Straggler> found = watch::FindStragglers(shares_);
  for (v1::Straggler& straggler : found) {
    const auto after = std::ranges::upper_bound(nodes_, straggler.rank(), {}, &Node::first_rank);
    straggler.set_host(std::prev(after)->host);
  }
  const auto bytes = [](const v1::Straggler& each) { return each.SerializeAsString(); };
  if (!std::ranges::equal(found, stragglers_, {}, bytes, bytes)) facts_.report_due = true;
  stragglers_ = std::move(found);
}

void JobWatch::AdvanceStacks() {
  const v1::StacksQuestion& asked = facts_.state.stacks_question();
  if (!stacks_survey_ && asked.id() != 0 && asked.id() != stacks_question_.id()) {
    stacks_question_ = asked;
    Question question;
    question.set_wants_stacks(true);
    question.set_ranks(asked.ranks());
    stacks_survey_ = Ask(std::move(question));
  }
  if (!stacks_survey_ || !store_.connected() || !IsOver(*stacks_survey_)) return;
  watch::Reports reports = std::exchange(stacks_survey_, std::nullopt)->reports;
  const RankSet wanted = RankSet::Parse(stacks_question_.ranks()).value_or(RankSet());
  std::erase_if(reports, [&wanted](const watch::RankReport& report) {
    return !wanted.empty() && !wanted.Contains(report.rank());
  });
  v1::Request request;
  request.mutable_answer_stacks()->set_id(stacks_question_.id());
  *request.mutable_answer_stacks()->mutable_stacks() = watch::GroupStacks(reports);
  store_.Call(std::move(request), context_.now);
}

void JobWatch::FillReport(v1::NodeReport& report) const {
  if (stall_.has_since()) {
    *report.mutable_stall() = stall_;
    *report.mutable_stalled_for() = ToProto(context_.now - FromProto(stall_.since()));
  }
  report.mutable_stragglers()->Assign(stragglers_.begin(), stragglers_.end());
}

}  // namespace muster::launcher
