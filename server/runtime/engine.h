// Runs the core on an event loop: supplies its clock and its disk, and carries its effects to the
// front ends. Belongs to the loop's thread.
//
// With a journal, effects wait for the next commit, which is made once per turn of the loop. So the
// requests that come in during one sync share the next.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "base/system/event_loop.h"
#include "server/core/store.h"
#include "server/storage/storage.h"

namespace muster::net {

// A front end's side of a link.
class Link {
 public:
  virtual ~Link() = default;
  // A link gets one of these two, according to its protocol.
  virtual void Perform(const core::Send& /*send*/) {}
  virtual void Perform(core::TorchOutput& /*output*/) {}
  virtual void Perform(const core::HangUp& hang_up) = 0;
  // The core has forgotten the link, and all that came on it and was not answered.
  virtual void Abandon(const absl::Status& /*reason*/) { Perform(core::HangUp{0}); }
};

// The store that `storage` holds, or a new one if it is empty.
absl::StatusOr<core::Store> LoadStore(Storage& storage, const core::Options& options);

class Engine {
 public:
  struct Hooks {
    std::function<void(const core::Event&)> log;
    std::function<void(const v1::Problem&)> torch_finding;
    std::function<absl::StatusOr<uint16_t>(const std::string& job)> open_port;
    // The disk has failed. Nothing is answered from then on.
    std::function<void(const absl::Status&)> broken;
  };

  // `storage` may be null.
  Engine(EventLoop& loop, core::Store store, std::unique_ptr<Storage> storage, Hooks hooks);

  // `link` gets its effects until Close().
  core::LinkId Register(Link& link);
  void Close(core::LinkId link);
  // May be called while an effect is being performed; the command then runs afterwards.
  void Submit(core::Command command);
  // Tells the core that the store stops, and commits whatever the disk will take.
  void Shutdown();

  void Log(core::Event::Type type, std::string text) { Perform({type, std::move(text)}); }
  const core::Store& store() const { return store_; }
  uint64_t commits() const { return commits_; }
  bool disk_is_full() const { return disk_ == Disk::kOnReserve || disk_ == Disk::kFull; }

 private:
  enum class Disk {
    kNone,
    kWritable,
    kOnReserve,  // It takes only what tidies up.
    kFull,       // Nothing is committed.
    kBroken,
  };

  void Drain();
  // Also performs the effects that waited for it.
  void Commit();
  void PerformAll(core::Effects effects);
  // Goes back to the last commit, and refuses writes until there is room.
  void Retreat(const absl::Status& error);
  void Probe();
  void Break(const absl::Status& error);

  void Perform(const core::Event& event);
  void Perform(core::TorchFinding& finding) const { hooks_.torch_finding(finding.problem); }
  void Perform(core::PortWanted& wanted) {
    Submit(core::PortGranted{wanted.link, wanted.request_id, wanted.job,
                             hooks_.open_port(wanted.job)});
  }
  template <typename LinkEffect>
  requires requires(LinkEffect effect) { effect.link; }
  void Perform(LinkEffect& effect) const {
    if (const auto it = links_.find(effect.link); it != links_.end()) it->second->Perform(effect);
  }

  core::Store store_;
  const std::unique_ptr<Storage> storage_;
  const Hooks hooks_;
  Alarm alarm_;
  absl::Time alarm_time_ = absl::InfiniteFuture();
  absl::flat_hash_map<core::LinkId, Link*> links_;
  core::LinkId last_link_ = 0;
  std::deque<core::Command> commands_;
  bool busy_ = false;

  Disk disk_;
  Alarm commit_;
  Alarm probe_;
  bool commit_is_due_ = false;
  core::Effects held_;
  uint64_t commits_ = 0;

  // Those logged since `complaints_since_`.
  std::set<std::string> complaints_;
  absl::Time complaints_since_;
};

}  // namespace muster::net
