// What every part of an Agent shares: its settings, the time, and the actions gathered so far.
//
// The parts keep no timers. After each event the Agent calls their Advance(), in which they compare
// the time with their deadlines through Due(). The Agent owns the Context.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "launcher/agent/actions.h"
#include "launcher/agent/agent_config.h"

namespace muster::launcher {

struct Context {
  // Returns whether `time` has come. If it has not, the agent asks for a Tick then.
  bool Due(absl::Time time) {
    if (now < time) next_tick = std::min(next_tick, time);
    return now >= time;
  }
  uint64_t NewId() { return ++last_id; }
  void Do(Action action) { actions.push_back(std::move(action)); }
  void Info(std::string text) { Do(Print{Print::Kind::kInfo, std::move(text)}); }
  void Waiting(std::string text) { Do(Print{Print::Kind::kWaiting, std::move(text)}); }
  void Warn(std::string text) { Do(Print{Print::Kind::kWarning, std::move(text)}); }

  AgentConfig config;
  absl::Time now;
  absl::Time next_tick = absl::InfiniteFuture();
  // How long after the Tick that it asked for the agent got its latest event.
  absl::Duration lateness = absl::ZeroDuration();
  uint64_t last_id = 0;
  // That is said once, and not in every attempt.
  bool has_said_hook_stepped_back = false;
  // What the latest Preloading has said.
  std::string preloading = {};
  Actions actions = {};
};

}  // namespace muster::launcher
