// Tells the callers of one wait why they are still waiting.
//
// It reports once the wait has lasted kProgressInterval, again whenever the reason changes, and
// otherwise each time that the wait has doubled in length. After a report to thousands of callers
// the next one is delayed, so that reports do not slow down the arrivals.
//
// The wait owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <string>

#include "server/core/sessions/session.h"

namespace muster::core {

class ProgressNotifier {
 public:
  // `describe` may put the time waited in its message, but not in its notes, because a change in
  // the notes counts as a new reason. `send_to_all` returns how many callers it sent the report to.
  ProgressNotifier(Context& context, std::function<v1::Problem()> describe,
                   std::function<size_t(const SharedReply&)> send_to_all);

  // Call this when something has happened that the callers should hear of at once.
  void NotifyNow();
  // Makes the next report go out even if nothing has changed, so that a new caller gets one.
  void Refresh() { last_report_.clear(); }

  absl::Duration waited() const { return context_.now - started_; }

 private:
  void Check();

  Context& context_;
  const std::function<v1::Problem()> describe_;
  const std::function<size_t(const SharedReply&)> send_to_all_;
  const absl::Time started_;
  absl::Time reminder_;
  std::string last_report_;
  Timer timer_;
};

}  // namespace muster::core
