#include "launcher/agent/output_requests.h"

#include "base/limits.h"

namespace muster::launcher {
namespace {

// A follower that has not asked for this long has gone.
const absl::Duration kFollowerSilence = 10 * kFollowInterval;
const absl::Duration kFollowersLastTime = 4 * kFollowInterval;

}  // namespace

void OutputRequests::On(const Event& event) {
  if (std::holds_alternative<StoreConnected>(event)) answered_.clear();
  const auto* read = std::get_if<OutputRead>(&event);
  if (read == nullptr || !store_.connected()) return;
  v1::Request request;
  *request.mutable_answer_logs() = read->answer;
  store_.Call(std::move(request), context_.now);
}

void OutputRequests::OnStoreNews(const v1::RunState& state) {
  const std::set<uint64_t> earlier = std::exchange(answered_, {});
  for (const v1::LogsQuestion& question : state.logs_questions()) {
    answered_.insert(question.id());
    if (earlier.contains(question.id())) continue;
    if (question.request().follows()) followed_at_ = context_.now;
    context_.Do(ReadOutput{question});
  }
}

void OutputRequests::NotePlace(uint64_t attempt, const v1::NodeReport::Place& place) {
  if (kept_.size() == kKeptOutputAttemptsMax) kept_.pop_front();
  v1::NodeReport::KeptOutput& kept = kept_.emplace_back();
  kept.set_attempt(attempt);
  kept.set_rank(place.rank());
  kept.set_rank_count(place.rank_count());
}

void OutputRequests::FillReport(v1::NodeReport& report) const {
  report.mutable_kept_output()->Assign(kept_.begin(), kept_.end());
}

bool OutputRequests::MayExit() {
  if (!exit_at_) {
    const bool is_followed = context_.now - followed_at_ < kFollowerSilence;
    exit_at_ = context_.now + (is_followed ? kFollowersLastTime : absl::ZeroDuration());
  }
  return !store_.connected() || context_.Due(*exit_at_);
}

}  // namespace muster::launcher
