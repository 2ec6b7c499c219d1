// Answers the store's questions for `muster logs`, and remembers which output this launcher has.
// The output itself stays outside the agent. The Agent owns it.
#pragma once

#include <deque>
#include <optional>
#include <set>

#include "launcher/agent/store_contact.h"

namespace muster::launcher {

class OutputRequests {
 public:
  OutputRequests(Context& context, StoreContact& store) : context_(context), store_(store) {}

  // Takes any event, and ignores those that are not for it.
  void On(const Event& event);
  void OnStoreNews(const v1::RunState& state);
  void NotePlace(uint64_t attempt, const v1::NodeReport::Place& place);
  void FillReport(v1::NodeReport& report) const;
  // Returns false for a moment if someone follows a worker's output, so that they get its end.
  bool MayExit();

 private:
  Context& context_;
  StoreContact& store_;
  std::deque<v1::NodeReport::KeptOutput> kept_;
  // The questions in the store's latest news that have been answered on this connection.
  std::set<uint64_t> answered_;
  absl::Time followed_at_ = absl::InfinitePast();
  std::optional<absl::Time> exit_at_;
};

}  // namespace muster::launcher
