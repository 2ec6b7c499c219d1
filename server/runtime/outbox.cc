#include "server/runtime/outbox.h"

#include <utility>

namespace muster::runtime {
namespace {

void PerformOn(Link& link, Outbox::Effect& effect) {
  std::visit([&link](auto& specific) { link.Perform(specific); }, effect);
}

}  // namespace

void Outbox::Deliver(core::LinkId id, Effect effect) {
  const auto found = links_.find(id);
  if (found == links_.end()) return;
  Entry& entry = found->second;
  const bool now = ++effects_of_command_ <= kLinksPerSlice || request_slice_ == nullptr;
  if (now && entry.waiting.empty()) return PerformOn(*entry.link, effect);
  entry.waiting.push_back(std::move(effect));
  if (now) return DeliverWaiting(id);
  if (entry.waiting.size() == 1) put_off_.push_back(id);
}

void Outbox::EndCommand() {
  effects_of_command_ = 0;
  if (put_off_.empty()) return;
  backlog_.emplace_back(put_off_.begin(), put_off_.end());
  put_off_.clear();
  if (backlog_.size() == 1) request_slice_();
}

void Outbox::DeliverWaiting(core::LinkId id) {
  auto found = links_.find(id);
  if (found == links_.end()) return;
  for (Effect& effect : std::exchange(found->second.waiting, {})) {
    found = links_.find(id);
    if (found == links_.end()) return;
    PerformOn(*found->second.link, effect);
  }
}

void Outbox::DeliverSlice() {
  if (backlog_.empty()) return;
  std::deque<core::LinkId>& ids = backlog_.front();
  for (size_t served = 0; served < kLinksPerSlice && !ids.empty(); ++served) {
    DeliverWaiting(ids.front());
    ids.pop_front();
  }
  if (!ids.empty()) backlog_.push_back(std::move(ids));
  backlog_.pop_front();
  if (!backlog_.empty()) request_slice_();
}

void Outbox::DeliverAll() {
  for (const std::deque<core::LinkId>& ids : std::exchange(backlog_, {})) {
    for (const core::LinkId id : ids) DeliverWaiting(id);
  }
}

void Outbox::AbortAll(const absl::Status& reason) {
  // What waits here has been committed, so its callers must not be told that it failed.
  DeliverAll();
  for (const auto& [id, entry] : std::exchange(links_, {})) entry.link->Abort(reason);
}

}  // namespace muster::runtime
