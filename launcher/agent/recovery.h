// What a member does between the end of its workers and joining the next attempt. It pauses if the
// job keeps failing. If the failure points at this node, it also learns whether the other nodes
// failed alike, has itself checked, and concludes whether its host should be left out.
//
// The Agent owns it, and drops it before the Attempt.
#pragma once

#include <optional>

#include "launcher/agent/attempt.h"
#include "launcher/agent/node_check.h"

namespace muster::launcher {

class Recovery {
 public:
  // The attempt must have an ending, and its workers must be gone.
  Recovery(Context& context, StoreContact& store, Attempt& attempt)
      : context_(context), store_(store), attempt_(attempt), began_(context.now) {}

  // Takes any event, and ignores those that are not for it.
  void On(const Event& event) {
    if (check_) check_->On(event);
  }
  // Returns true once the attempt has been given its plan, and any pause is over.
  bool Advance();

 private:
  // Returns false if it is too early to do so.
  bool MakePlan(const v1::Proposal& proposal);
  bool HasEvidenceOfOthers();

  Context& context_;
  StoreContact& store_;
  Attempt& attempt_;
  const absl::Time began_;
  std::optional<NodeCheck> check_;
  bool has_plan_ = false;
};

}  // namespace muster::launcher
