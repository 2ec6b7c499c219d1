// One check of this node by itself, under --check. It has a deadline, and is cancelled if it is
// destroyed before it is over. A Recovery or a Spare owns it.
#pragma once

#include <optional>
#include <string>

#include "launcher/agent/context.h"
#include "launcher/agent/events.h"

namespace muster::launcher {

class NodeCheck {
 public:
  // Starts the check.
  explicit NodeCheck(Context& context);
  NodeCheck(const NodeCheck&) = delete;
  NodeCheck& operator=(const NodeCheck&) = delete;
  ~NodeCheck();

  // Takes any event, and ignores those that are not for it.
  void On(const Event& event);
  bool IsOver();
  // Whether it is over, and could be run. A check that could not be run is no evidence.
  bool has_verdict() const { return has_verdict_; }
  // Returns what is wrong with the node, if anything is.
  const std::optional<std::string>& fault() const { return fault_; }

 private:
  Context& context_;
  // Zero once the check is over.
  uint64_t id_;
  const absl::Time deadline_;
  bool has_verdict_ = false;
  std::optional<std::string> fault_;
};

}  // namespace muster::launcher
