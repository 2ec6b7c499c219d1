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
  const v1::Problem& progress = *reply->mutable_progress() = describe_();
  std::string report = absl::StrCat(progress.arrived(), " ", absl::StrJoin(progress.notes(), "\n"));
  if (report == last_report_ && context_.now < reminder_) return;
  last_report_ = std::move(report);
  reminder_ = context_.now + std::max(waited(), kReminderMin);
  const absl::Duration pause = kPausePerWaiter * static_cast<int64_t>(send_to_all_(reply));
  if (pause > kProgressInterval) timer_ = context_.After(pause, [this] { Check(); });
}

}  // namespace muster::core
