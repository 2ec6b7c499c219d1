// Tells the callers of one wait why they are waiting: once it has lasted kProgressInterval, again
// whenever the reason changes, and otherwise each time that the wait has doubled in length. After a
// report to thousands, the next waits longer, so that reports do not crowd out the arrivals.
#pragma once

#include <functional>
#include <string>

#include "server/core/sessions/session.h"

namespace muster::core {

class ProgressNotifier {
 public:
  // `describe` may put the time waited in the message, but not in the notes, which are compared.
  // `send_to_all` returns how many it told.
  ProgressNotifier(Context& context, std::function<v1::Problem()> describe,
                   std::function<size_t(const SharedReply&)> send_to_all);

  // Call when something that waiters should hear at once has happened.
  void NotifyNow();
  // Makes the next report go out even if nothing changed, for the sake of a new waiter.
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
