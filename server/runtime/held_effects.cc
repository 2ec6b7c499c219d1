#include "server/runtime/held_effects.h"

#include <algorithm>
#include <optional>

namespace muster::runtime {
namespace {

constexpr size_t kEffectsPerLinkMax = 4096;
constexpr size_t kBytesPerLinkMax = size_t{16} << 20;

std::optional<core::LinkId> LinkOf(const core::Effect& effect) {
  return std::visit(
      [](const auto& specific) -> std::optional<core::LinkId> {
        if constexpr (requires { specific.link; }) {
          return specific.link;
        } else {
          return std::nullopt;
        }
      },
      effect);
}

// The core itself limits the size of gRPC replies that have yet to be sent.
size_t BytesOf(const core::Effect& effect) {
  const auto* output = std::get_if<core::TorchOutput>(&effect);
  return output != nullptr ? output->bytes.size() : 0;
}

}  // namespace

bool HeldEffects::MaybeHold(core::Effects& effects, uint64_t commit, absl::Time now) {
  commit = std::max(commit, saved_);
  for (const core::Effect& effect : effects) {
    if (commit > started_ || backlogs_.empty()) break;
    const auto backlog = backlogs_.find(LinkOf(effect).value_or(0));
    if (backlog != backlogs_.end()) commit = std::max(commit, backlog->second.commit);
  }
  if (commit == saved_ && !is_fenced_) return false;
  for (const core::Effect& effect : effects) {
    if (const std::optional<core::LinkId> link = LinkOf(effect)) {
      Backlog& backlog = backlogs_[*link];
      backlog = {commit, backlog.effects + 1, backlog.bytes + BytesOf(effect)};
    }
  }
  by_commit_[commit].push_back({++commands_, now, std::move(effects)});
  if (is_fenced_ && commit <= started_) needs_check_through_ = commands_;
  return true;
}

void HeldEffects::StartCommit() {
  started_ = saved_ + 1;
  commit_covers_ = commands_;
}

std::vector<core::Effects> HeldEffects::FinishCommit() {
  saved_ = started_;
  confirmed_ = std::max(confirmed_, commit_covers_);
  return Release();
}

std::vector<core::Effects> HeldEffects::FinishCheck() {
  confirmed_ = std::max(confirmed_, check_covers_);
  return Release();
}

std::vector<core::Effects> HeldEffects::Release() {
  std::vector<core::Effects> released;
  for (auto entry = by_commit_.begin(); entry != by_commit_.end() && entry->first <= saved_;) {
    std::deque<Held>& queue = entry->second;
    for (; !queue.empty() && (!is_fenced_ || queue.front().command <= confirmed_);
         queue.pop_front()) {
      for (const core::Effect& effect : queue.front().effects) {
        const auto backlog = backlogs_.find(LinkOf(effect).value_or(0));
        if (backlog == backlogs_.end()) continue;
        backlog->second.bytes -= BytesOf(effect);
        if (--backlog->second.effects == 0) backlogs_.erase(backlog);
      }
      released.push_back(std::move(queue.front().effects));
    }
    entry = queue.empty() ? by_commit_.erase(entry) : std::next(entry);
  }
  return released;
}

absl::Time HeldEffects::oldest() const {
  absl::Time oldest = absl::InfiniteFuture();
  for (const auto& [commit, queue] : by_commit_) oldest = std::min(oldest, queue.front().since);
  return oldest;
}

bool HeldEffects::IsBackedUp(core::LinkId link) const {
  const auto backlog = backlogs_.find(link);
  return backlog != backlogs_.end() && (backlog->second.effects >= kEffectsPerLinkMax ||
                                        backlog->second.bytes >= kBytesPerLinkMax);
}

}  // namespace muster::runtime
