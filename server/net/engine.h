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
  // A link gets one of these two, according to its protocol.
  virtual void Perform(const core::Send& /*send*/) {}
  virtual void Perform(core::TorchOutput& /*output*/) {}
  virtual void Perform(const core::HangUp& hang_up) = 0;
};

class Engine {
 public:
  struct Hooks {
    std::function<void(const core::Log&)> log;
    std::function<void(const v1::Problem&)> torch_finding;
    std::function<absl::StatusOr<uint16_t>(const std::string& job)> open_port;
  };

  Engine(EventLoop& loop, core::Options options, Hooks hooks);

  // `link` gets its effects until Close().
  core::LinkId Register(Link& link);
  void Close(core::LinkId link);
  // May be called while an effect is being performed; the command then runs afterwards.
  void Submit(core::Command command);
  void Warn(std::string text) const;
  const core::Store& store() const { return store_; }

 private:
  void Perform(core::Log& log) const { hooks_.log(log); }
  void Perform(core::TorchFinding& finding) const { hooks_.torch_finding(finding.problem); }
  void Perform(core::PortWanted& wanted) {
    Submit(core::PortGranted{wanted.link, wanted.request_id, hooks_.open_port(wanted.job)});
  }
  template <typename LinkEffect>
  void Perform(LinkEffect& effect) const {
    if (const auto it = links_.find(effect.link); it != links_.end()) it->second->Perform(effect);
  }

  core::Store store_;
  const Hooks hooks_;
  Alarm alarm_;
  absl::Time alarm_time_ = absl::InfiniteFuture();
  absl::flat_hash_map<core::LinkId, Link*> links_;
  core::LinkId last_link_ = 0;
  // The front one is being applied.
  std::deque<core::Command> commands_;
};

}  // namespace muster::net
