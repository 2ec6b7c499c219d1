#include "server/core/sessions/progress_notifier.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/limits.h"

namespace muster::core {
namespace {

constexpr absl::Duration kReminderMin = absl::Seconds(6);
// This is ten times what it costs to send a report to one caller.
constexpr absl::Duration kPausePerWaiter = absl::Microseconds(400);
// In a report of progress: how much is kept of each end of a long note, and the most that the data
// on the missing members may take.
constexpr size_t kNoteEndBytes = 200;
constexpr size_t kMissingBytesMax = 1024;

// Cuts the long lists in a report short. Every caller gets the report again and again, so its size
// must not grow with the job's.
v1::Problem ShortenReport(v1::Problem progress) {
  for (std::string& note : *progress.mutable_notes()) {
    if (note.size() <= 3 * kNoteEndBytes) continue;
    // Only whole items of a list are left out.
    const size_t first = note.find(',', kNoteEndBytes);
    const size_t last = note.rfind(',', note.size() - kNoteEndBytes);
    if (first < last && last != std::string::npos) note.replace(first, last - first, ", ... ");
  }
  size_t missing_bytes = 0;
  for (const v1::MemberState& state : progress.missing()) missing_bytes += state.ByteSizeLong();
  if (missing_bytes > kMissingBytesMax) progress.clear_missing();
  return progress;
}

}  // namespace

ProgressNotifier::ProgressNotifier(Context& context, std::function<v1::Problem()> describe,
                                   std::function<size_t(const SharedReply&)> send_to_all)
    : context_(context),
      describe_(std::move(describe)),
      send_to_all_(std::move(send_to_all)),
      started_(context.now),
      timer_(context.After(kProgressInterval, [this] { Check(); })) {}

void ProgressNotifier::NotifyNow() {
  // This goes through a timer, so that many losses at the same instant are described only once.
  timer_ = context_.After(absl::ZeroDuration(), [this] { Check(); });
}

void ProgressNotifier::Check() {
  timer_ = context_.After(kProgressInterval, [this] { Check(); });
  auto reply = std::make_shared<v1::Reply>();
  const v1::Problem& progress = *reply->mutable_progress() = ShortenReport(describe_());
  std::string report = absl::StrCat(progress.arrived(), " ", absl::StrJoin(progress.notes(), "\n"));
  if (report == last_report_ && context_.now < reminder_) return;
  last_report_ = std::move(report);
  reminder_ = context_.now + std::max(waited(), kReminderMin);
  const absl::Duration pause = kPausePerWaiter * static_cast<int64_t>(send_to_all_(reply));
  if (pause > kProgressInterval) timer_ = context_.After(pause, [this] { Check(); });
}

}  // namespace muster::core
