// The part of Launchers that renews leases, and tells each launcher when its run's state changes.
//
// Most changes concern only the checker, so that the replies to a failure grow with the number of
// nodes and not with its square. The other launchers see them at their next renewal.
#include <algorithm>

#include "server/core/launchers/launchers.h"

namespace muster::core {
namespace {

// News is held back for this long for each launcher that waits for some, so that a large job is not
// told of every change singly.
constexpr absl::Duration kNewsDelayPerWatcher = absl::Microseconds(10);

}  // namespace

void Launchers::Renew(const Call& call, const v1::RenewRequest& request, absl::Duration timeout) {
  const Session& session = *call.session();
  AnswerWatcher(session.serial());
  Watcher watcher = {call, std::nullopt};
  if (request.has_attempt_id()) watcher.attempt_id = request.attempt_id();
  const std::optional<uint32_t> node_rank = NodeRankOf(session);
  if (node_rank && watcher.attempt_id == run_->attempt().id()) {
    if (run_->nodes()[*node_rank].silent) hooks_.on_back(session);
    watcher.renewed = run_->Renew(*node_rank);
    if (request.run_goes_on() && !run_->over()) AdoptNewcomers(request.seen_version());
  } else if (request.reaches_leader() && joiners_.contains(session.serial()) &&
             ready_spares_.insert(session.serial()).second) {
    OnNews(/*for_all=*/false);
  }
  if (const auto joiner = joiners_.find(session.serial()); joiner != joiners_.end()) {
    if (joiner->second.is_unchecked && !request.is_unchecked()) {
      joiner->second.is_unchecked = false;
      Classify(joiner->second);
      OnNews(/*for_all=*/false);
    }
    if (request.has_exclusion()) NoteClaim(session, request.exclusion());
  }

  const bool gets_all_news = node_rank && node_rank == run_->checker();
  const bool has_news = request.seen_version() < (gets_all_news ? version_ : version_for_all_) ||
                        untold_spares_.contains(session.serial()) ||
                        logs_.HasNewsFor(session.serial());
  const uint64_t serial = session.serial();
  watcher.deadline =
      context_.timers.At(call.started() + timeout, [this, serial] { AnswerWatcher(serial); });
  watchers_.emplace(serial, std::move(watcher));
  if (has_news) return AnswerWatcher(serial);
  call.StartWaiting({nullptr, [this, serial] { watchers_.erase(serial); }});
}

v1::RunState Launchers::StateFor(const Session& session, std::optional<uint64_t> attempt_id) const {
  v1::RunState state;
  state.set_version(version_);
  state.set_replaced(attempt_id && (run_ == nullptr || *attempt_id != run_->attempt().id()));
  if (run_ == nullptr) return state;
  const std::optional<uint32_t> node_rank =
      attempt_id && !state.replaced() ? NodeRankOf(session) : std::nullopt;
  run_->FillState(node_rank, state);
  const auto joiner = joiners_.find(session.serial());
  state.set_is_spare(!node_rank && joiner != joiners_.end() &&
                     joiner->second.run_id == run_->attempt().run_id());
  state.set_spares(CountSpares());
  state.set_excluded(static_cast<uint32_t>(excluded_outsiders_.size()));
  if (CountOutsiders() > 0) state.set_has_outsiders(true);
  if (IsExcluded(session.process().host()))
    *state.mutable_exclusion() = run_->history().exclusions.at(session.process().host());
  if (node_rank == 0 && stacks_.current()) *state.mutable_stacks_question() = *stacks_.current();
  if (node_rank == 0) {
    const auto is_ready = [this](uint64_t serial) { return ready_spares_.contains(serial); };
    const auto excluded = static_cast<size_t>(std::ranges::count_if(excluded_joiners_, is_ready));
    state.set_ready_spares(static_cast<uint32_t>(ready_spares_.size() - excluded));
  }
  return state;
}

void Launchers::AnswerWatcher(uint64_t session_serial) {
  const auto entry = watchers_.extract(session_serial);
  if (!entry) return;
  const Watcher& watcher = entry.mapped();
  untold_spares_.erase(session_serial);
  v1::Reply reply;
  *reply.mutable_run() = StateFor(*watcher.call.session(), watcher.attempt_id);
  reply.mutable_run()->set_renewed(watcher.renewed && !reply.run().replaced());
  logs_.Send(session_serial, *reply.mutable_run());
  watcher.call.Answer(std::move(reply));
}

void Launchers::OnNews(bool for_all) {
  has_news_for_all_ = has_news_for_all_ || for_all;
  if (news_timer_.pending()) return;
  news_timer_ = context_.After(kNewsDelayPerWatcher * static_cast<int64_t>(watchers_.size()),
                               [this] { SendNews(); });
}

void Launchers::SendNews() {
  ++version_;
  // A command hears first, since a store that a node hosts goes once the launchers have heard.
  commands_.Poll();
  if (std::exchange(has_news_for_all_, false)) {
    version_for_all_ = version_;
    while (!watchers_.empty()) AnswerWatcher(watchers_.begin()->first);
  } else if (const auto checker = run_ != nullptr ? run_->checker() : std::nullopt) {
    AnswerWatcher(run_->nodes()[*checker].session.value_or(0));
  }
  hooks_.changed();
}

}  // namespace muster::core
