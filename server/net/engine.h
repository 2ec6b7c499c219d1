// Runs the core on an event loop: supplies its clock, and carries its effects to the front ends.
// Belongs to the loop's thread.
#pragma once

#include <deque>
#include <functional>

#include "absl/container/flat_hash_map.h"
#include "base/event_loop.h"
#include "server/core/store.h"

namespace muster::net {

// A front end's side of a link.
class Link {
 public:
  virtual ~Link() = default;
  virtual void Perform(const core::Send& send) = 0;
  virtual void Perform(const core::HangUp& hang_up) = 0;
};

class Engine {
 public:
  Engine(EventLoop& loop, core::Options options, std::function<void(const core::Log&)> log);

  // `link` gets its effects until Close().
  core::LinkId Register(Link& link);
  void Close(core::LinkId link);
  // May be called while an effect is being performed; the command then runs afterwards.
  void Submit(core::Command command);
  void Warn(std::string text) const;

 private:
  void Perform(const core::Log& log) const { log_(log); }
  template <typename LinkEffect>
  void Perform(const LinkEffect& effect) const {
    if (const auto it = links_.find(effect.link); it != links_.end()) it->second->Perform(effect);
  }

  core::Store store_;
  const std::function<void(const core::Log&)> log_;
  Alarm alarm_;
  absl::Time alarm_time_ = absl::InfiniteFuture();
  absl::flat_hash_map<core::LinkId, Link*> links_;
  core::LinkId last_link_ = 0;
  // The front one is being applied.
  std::deque<core::Command> commands_;
};

}  // namespace muster::net
