#include "server/web/event_log.h"

#include <algorithm>

#include "base/time.h"

namespace muster::web {
namespace {

constexpr size_t kRecentEventsMax = 200;
constexpr size_t kFirstFailuresMax = 200;

}  // namespace

void EventLog::Add(const core::Event& event, std::string run_id) {
  using Type = core::Event::Type;
  ++counts_.at(static_cast<size_t>(event.type));
  if (recent_.size() == kRecentEventsMax) recent_.pop_front();
  recent_.push_back({event, Now(), std::move(run_id)});

  if (event.type == Type::kJobReset) first_failures_.erase(event.job);
  const bool failure = event.type == Type::kAttemptFailed || event.type == Type::kMemberLost ||
                       event.type == Type::kTimeout || event.type == Type::kRefusal;
  if (!failure || FirstFailure(event.job, recent_.back().run_id) != nullptr) return;
  first_failures_.insert_or_assign(event.job, recent_.back());
  if (first_failures_.size() <= kFirstFailuresMax) return;
  first_failures_.erase(
      std::min_element(first_failures_.begin(), first_failures_.end(),
                       [](const auto& a, const auto& b) { return a.second.time < b.second.time; }));
}

const EventLog::Entry* EventLog::FirstFailure(const std::string& job,
                                              const std::string& run_id) const {
  const auto it = first_failures_.find(job);
  return it != first_failures_.end() && it->second.run_id == run_id ? &it->second : nullptr;
}

}  // namespace muster::web
