// Finds out whether launchers that have disconnected are dead, by calling their ports.
//
// A launcher and its keeper both hold that port open, so a refusal shows that both have exited, and
// the workers with them. No answer shows nothing. An Attempt owns the checker.
#pragma once

#include <map>
#include <vector>

#include "launcher/agent/peers.h"

namespace muster::launcher {

class DeathChecker {
 public:
  explicit DeathChecker(Context& context) : context_(context) {}

  // Takes any event, and ignores those that are not for it.
  void On(const Event& event);
  // Keeps calling `suspects`, and stops calling any others. Returns those that have now refused.
  std::vector<Suspect> Check(const std::vector<Suspect>& suspects);

  const RankSet& dead() const { return dead_; }

 private:
  struct Probe {
    // Zero between calls.
    uint64_t link = 0;
    // When to give up on this call, or to make the next.
    absl::Time next;
    bool refused = false;
  };

  void EndCall(uint64_t link, bool refused);

  Context& context_;
  std::map<uint32_t, Probe> probes_;
  RankSet dead_;
};

}  // namespace muster::launcher
