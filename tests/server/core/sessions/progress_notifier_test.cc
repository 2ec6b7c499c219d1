#include "server/core/sessions/progress_notifier.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace muster::core {
namespace {

// The seconds at which `waiters` are told of a wait whose reason keeps changing.
std::vector<int64_t> ReportTimes(size_t waiters) {
  Context context({}, absl::UnixEpoch());
  std::vector<int64_t> times;
  const ProgressNotifier notifier(
      context,
      [&times] {
        v1::Problem problem;
        problem.set_arrived(static_cast<uint32_t>(times.size()));
        return problem;
      },
      [&](const SharedReply& /*progress*/) {
        times.push_back(absl::ToUnixSeconds(context.now));
        return waiters;
      });
  while (times.size() < 3) {
    context.now = context.timers.next();
    context.timers.FireNext();
  }
  return times;
}

TEST(ProgressNotifier, ManyWaitersGetTheFirstReportAsSoonAndLaterOnesLessOften) {
  EXPECT_THAT(ReportTimes(1024), testing::ElementsAre(2, 4, 6));
  EXPECT_THAT(ReportTimes(12'500), testing::ElementsAre(2, 7, 12));
}

}  // namespace
}  // namespace muster::core
