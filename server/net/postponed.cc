#include "server/net/postponed.h"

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

void WritePacer::Add(size_t bytes, const Completion& its_turn) {
  if (waiting_.empty()) next_turn_.Set(absl::ZeroDuration());
  waiting_.emplace_back(bytes, &its_turn);
}

void WritePacer::TakeTurn() {
  for (size_t sent = 0; sent < kPacedBytesPerTurn && !waiting_.empty(); waiting_.pop_front()) {
    sent += waiting_.front().first;
    Complete(*waiting_.front().second);
  }
  if (!waiting_.empty()) next_turn_.Set(absl::ZeroDuration());
}

ReadDelays::ReadDelays(EventLoop& loop) : alarm_(loop, [this] { EndOverdue(); }) {}

bool ReadDelays::pays() const { return sessions_ >= kSessionsToDelayReads; }

absl::Duration ReadDelays::delay() const {
  return std::min(sessions_ * kReadDelayPerSession, kReadDelayMax);
}

ReadDelays::Ticket ReadDelays::Add(const Completion& over) {
  if (!std::exchange(alarm_is_set_, true)) alarm_.Set(delay());
  return entries_.insert(entries_.end(), {Now(), &over});
}

void ReadDelays::End(Ticket ticket) {
  const Completion& over = *ticket->over;
  entries_.erase(ticket);
  Complete(over);
}

void ReadDelays::EndOverdue() {
  const absl::Time cutoff = Now() - delay();
  while (!entries_.empty() && entries_.front().since <= cutoff) End(entries_.begin());
  alarm_is_set_ = !entries_.empty();
  if (alarm_is_set_) alarm_.Set(entries_.front().since - cutoff + absl::Milliseconds(1));
}

}  // namespace muster::net
