#include "server/net/grpc_pacing.h"

#include <algorithm>

#include "base/limits.h"
#include "base/time.h"

namespace muster::net {
namespace {

constexpr size_t kPacedReplyBytes = size_t{16} << 10;
constexpr size_t kPacedBytesPerTurn = size_t{1} << 20;

constexpr int kSessionsToDelayReads = 32;
constexpr absl::Duration kReadDelayPerSession = absl::Microseconds(200);
constexpr absl::Duration kReadDelayMax = absl::Milliseconds(500);
static_assert(kReadDelayMax <= kDiagnosisWait, "a client that leaves must get its goodbye through");

}  // namespace

WritePacer::WritePacer(EventLoop& loop) : next_turn_(loop, [this] { TakeTurn(); }) {}

bool WritePacer::Applies(size_t bytes) { return bytes >= kPacedReplyBytes; }

void WritePacer::Add(size_t bytes, const Completion& start_write) {
  if (waiting_.empty()) next_turn_.Set(absl::ZeroDuration());
  waiting_.emplace_back(bytes, &start_write);
}

void WritePacer::TakeTurn() {
  for (size_t sent = 0; sent < kPacedBytesPerTurn && !waiting_.empty(); waiting_.pop_front()) {
    sent += waiting_.front().first;
    Complete(*waiting_.front().second);
  }
  if (!waiting_.empty()) next_turn_.Set(absl::ZeroDuration());
}

ReadDelays::ReadDelays(EventLoop& loop) : alarm_(loop, [this] { EndOverdue(); }) {}

bool ReadDelays::IsWorthwhile() const { return sessions_ >= kSessionsToDelayReads; }

absl::Duration ReadDelays::delay() const {
  return std::min(sessions_ * kReadDelayPerSession, kReadDelayMax);
}

ReadDelays::Handle ReadDelays::Add(const Completion& on_end) {
  if (!std::exchange(alarm_is_set_, true)) alarm_.Set(delay());
  return entries_.insert(entries_.end(), {Now(), &on_end});
}

void ReadDelays::End(Handle handle) {
  const Completion& on_end = *handle->on_end;
  entries_.erase(handle);
  Complete(on_end);
}

void ReadDelays::EndOverdue() {
  const absl::Time cutoff = Now() - delay();
  while (!entries_.empty() && entries_.front().since <= cutoff) End(entries_.begin());
  alarm_is_set_ = !entries_.empty();
  if (alarm_is_set_) alarm_.Set(entries_.front().since - cutoff + absl::Milliseconds(1));
}

}  // namespace muster::net
