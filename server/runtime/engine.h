// Runs the core, which is a pure state machine, on an event loop. The engine gives the core the
// time, commits its changes to storage, and delivers its effects to the connections.
//
// Commits run on another thread, one at a time, so the changes that are made during one share the
// next. Meanwhile HeldEffects keeps back the effects that must wait, and only those.
//
// Among stores that share a state in etcd, a standby's engine runs an empty core without storage.
//
// So that one job cannot stall another, long work is done in slices: the core's own, the
// delivery of many effects (see Outbox), and the cleaning of storage.
//
// The Server owns the Engine, which owns the core and the storage. Only the event loop's callbacks
// may call it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "base/system/event_loop.h"
#include "server/core/store.h"
#include "server/runtime/held_effects.h"
#include "server/runtime/outbox.h"
#include "server/runtime/storage_thread.h"
#include "server/storage/storage.h"

namespace muster::runtime {

enum class LinkKind { kGrpc, kTcpStore };

// Returns the store that `storage` holds, or a new one if it is empty.
absl::StatusOr<core::Store> LoadStore(Storage& storage, core::Options options);

class Engine {
 public:
  struct Hooks {
    std::function<void(const core::Event&)> log;
    // Receives what the traffic of TCPStore clients shows. See core::TorchFinding.
    std::function<void(const v1::Problem&)> torch_finding;
    // Opens a TCPStore port for `job`, and returns its number.
    std::function<absl::StatusOr<uint16_t>(const std::string& job)> open_port;
    // Called when the disk has failed. The engine answers no request after that.
    std::function<void(const absl::Status&)> on_disk_failure;
    // Called when the engine has become a standby again, with the reason.
    std::function<void(const absl::Status&)> on_replaced;
  };

  // `storage` is null for a store that keeps its state only in memory, and for a standby.
  Engine(EventLoop& loop, core::Store store, std::shared_ptr<Storage> storage, Hooks hooks);

  // Returns a new id, whose effects go to `link`. The link must stay alive until Close() or
  // Abort().
  core::LinkId Register(Link& link, LinkKind kind);
  void Close(core::LinkId link);
  // Applies `command` to the core. If this is called while an effect is being delivered, the
  // command is queued and applied afterwards.
  void Submit(core::Command command);
  // Lets gRPC's thread deliver the slices of effects for gRPC links, between its polls.
  // `request_slice` must arrange for one later call of DeliverGrpcSlice(). It is not called after
  // Shutdown().
  void SliceGrpcEffects(std::function<void()> request_slice) {
    grpc_outbox_.set_request_slice(std::move(request_slice));
  }
  void DeliverGrpcSlice() { DeliverSlice(grpc_outbox_); }
  // Returns whether so much waits to be sent on `link` that its requests should not be read until
  // it next gets an effect.
  bool IsBackedUp(core::LinkId link) const { return held_.IsBackedUp(link); }
  // Tells the core that the store is stopping. It calls `on_stopped` once it has committed what
  // remains, or has failed to.
  void Shutdown(std::function<void()> on_stopped);
  // Stops waiting for etcd, so that Shutdown() ends soon. A disk is still waited for.
  void CancelStorage() {
    if (storage_ != nullptr) storage_->Cancel();
  }

  // Says which stores share the state. The engine fills in its own role.
  void SetReplication(v1::Replication replication);
  // Makes a standby the active store. `store` must have saved all its changes.
  void Activate(core::Store store, std::shared_ptr<Storage> storage);
  // Returns false for a standby, and for a store that etcd has not confirmed for a whole lease.
  bool is_active() const;

  void Log(core::Event::Type type, std::string text) { Perform({type, std::move(text)}); }
  const core::Store& store() const { return store_; }
  uint64_t commits() const { return commits_; }
  bool is_full() const { return space_ == Space::kReserve || space_ == Space::kNone; }

 private:
  // What room the storage has.
  enum class Space {
    kEnough,
    kReserve,  // It has filled. Only requests that free space are accepted.
    kNone,     // Any reserve is used up too, so nothing is committed.
    kFailed,
  };

  void ApplyQueuedCommands();
  void Apply(core::Command command, absl::Time now);
  void DeliverSlice(Outbox& outbox);
  void PerformAll(core::Effects effects);

  // Runs `work(storage)` on `thread`, and then `done(result)` on the event loop, unless the engine
  // has given up that storage by then.
  template <typename Work, typename Done>
  void CallStorage(StorageThread& thread, Work work, Done done);
  void UseStorage(std::shared_ptr<Storage> storage);
  // Drops the core and its held effects, and aborts every link with `reason`.
  void ReplaceCore(core::Store store, const absl::Status& reason);
  // Starts whichever of a commit, a check of the fence and cleaning is due.
  void ScheduleStorageWork();
  void Commit();
  void CheckFence();
  // Tells the core if effects have been held for long.
  void CheckDelay();
  void CleanSlice();
  // Handles storage that is full: reloads the core from the last commit, and refuses writes until
  // there is space.
  void RollBack(const absl::Status& error);
  // Accepts writes again if there is space, and otherwise schedules another check.
  void CheckSpace();
  // Handles any other error, after which what storage holds is unknown. The engine becomes a
  // standby if the storage is shared, and otherwise stops answering.
  void GiveUpStorage(const absl::Status& error);

  void Perform(const core::Event& event);
  void Perform(core::TorchFinding& finding) const { hooks_.torch_finding(finding.problem); }
  void Perform(core::PortWanted& wanted) {
    Submit(core::PortGranted{wanted.link, wanted.request_id, wanted.job,
                             hooks_.open_port(wanted.job)});
  }
  void Perform(core::Send& send) {
    const core::LinkId link = send.link;
    grpc_outbox_.Deliver(link, std::move(send));
  }
  void Perform(core::TorchOutput& output) {
    const core::LinkId link = output.link;
    tcp_store_outbox_.Deliver(link, std::move(output));
  }
  void Perform(const core::HangUp& hang_up) {
    grpc_outbox_.Deliver(hang_up.link, hang_up);
    tcp_store_outbox_.Deliver(hang_up.link, hang_up);
  }

  core::Store store_;
  const Hooks hooks_;
  Alarm tick_alarm_;
  absl::Time tick_time_ = absl::InfiniteFuture();
  Alarm continue_alarm_;
  bool continue_is_due_ = false;
  Outbox grpc_outbox_;
  Outbox tcp_store_outbox_;
  Alarm tcp_store_slice_alarm_;
  core::LinkId last_link_ = 0;
  std::deque<core::Command> commands_;
  // Set while commands are applied or effects delivered, so that Submit() only queues.
  bool busy_ = false;

  bool is_stopping_ = false;
  std::function<void()> on_stopped_;

  std::shared_ptr<Storage> storage_;
  std::optional<v1::Replication> replication_;
  Space space_ = Space::kEnough;
  HeldEffects held_;
  Alarm commit_alarm_;
  Alarm fence_alarm_;
  Alarm delay_alarm_;
  Alarm space_alarm_;
  Alarm clean_alarm_;
  bool commit_is_due_ = false;
  bool delay_check_is_due_ = false;
  // This stays set after a commit has failed, until the core has been rolled back.
  bool is_committing_ = false;
  bool is_checking_fence_ = false;
  bool needs_cleaning_ = false;
  bool is_cleaning_ = false;
  // When the latest commit or check of the fence that succeeded began.
  absl::Time confirmed_at_;
  absl::Time delay_logged_at_;
  uint64_t commits_ = 0;

  // The problems of callers that have been logged since `window_start_`.
  std::set<std::string> logged_caller_problems_;
  absl::Time window_start_;

  // The fence has a thread of its own, so that reads do not wait for a long commit.
  StorageThread write_thread_;
  StorageThread fence_thread_;
};

}  // namespace muster::runtime
