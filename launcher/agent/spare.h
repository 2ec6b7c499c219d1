// Whether this launcher is fit to take a place while it waits without one. Under --check it has the
// node checked from time to time, and at once if it came too late for the check of all the nodes.
// It also remembers that its host is excluded, so that a store which has lost its state learns of
// that again.
//
// The Agent owns it.
#pragma once

#include <optional>

#include "launcher/agent/node_check.h"

namespace muster::launcher {

class Spare {
 public:
  explicit Spare(Context& context)
      : context_(context),
        is_unchecked_(context.config.is_unchecked || context.config.is_left_out) {}

  // Takes any event, and ignores those that are not for it.
  void On(const Event& event) {
    if (check_) check_->On(event);
  }
  // Takes the store's reply to a renewal, if that is about this launcher's run.
  void OnStoreNews(const v1::RunState& state);
  // Call this when the launcher gets a place, or exits.
  void Reset();
  // Call this while the launcher has no attempt.
  void Advance();

  // Returns why this host is excluded, or should be.
  const std::optional<v1::Exclusion>& exclusion() const { return exclusion_; }
  // Whether the node has yet to pass its first check, and why it must leave if it has not passed.
  bool is_unchecked() const { return is_unchecked_; }
  const absl::Status& refusal() const { return refusal_; }
  // Whether the store has yet to be told of a check's result.
  bool has_news() const { return has_news_; }
  void NoteSent() { has_news_ = false; }

 private:
  Context& context_;
  bool is_unchecked_;
  absl::Status refusal_;
  // Unset until the store has said that this launcher is a spare.
  std::optional<absl::Time> next_check_;
  std::optional<NodeCheck> check_;
  std::optional<v1::Exclusion> exclusion_;
  bool has_news_ = false;
};

}  // namespace muster::launcher
