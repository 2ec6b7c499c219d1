// Runs the core, which is a pure state machine, on an event loop. The engine gives the core the
// time, commits its changes to storage, and delivers its effects to the connections.
//
// With storage, no effect is delivered until the changes before it are committed. There is at most
// one commit in each turn of the loop, so the requests that arrive during one fsync share the next.
//
// So that one job cannot stall another, long work is done in slices: the core's own, the
// delivery of many effects (see Outbox), and the deletion of many rows (see Tombstones).
//
// The Server owns the Engine, which owns the core and the storage. Only the event loop's callbacks
// may call it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>

#include "base/system/event_loop.h"
#include "server/core/store.h"
#include "server/runtime/outbox.h"
#include "server/storage/storage.h"

namespace muster::runtime {

enum class LinkKind { kGrpc, kTcpStore };

// Returns the store that `storage` holds, or a new one if it is empty.
absl::StatusOr<core::Store> LoadStore(Storage& storage, const core::Options& options);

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
  };

  // `storage` is null for a store that keeps its state only in memory.
  Engine(EventLoop& loop, core::Store store, std::unique_ptr<Storage> storage, Hooks hooks);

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
  // Tells the core that the store is stopping, and commits what remains if the disk allows.
  void Shutdown();

  void Log(core::Event::Type type, std::string text) { Perform({type, std::move(text)}); }
  const core::Store& store() const { return store_; }
  uint64_t commits() const { return commits_; }
  bool disk_is_full() const { return disk_ == DiskState::kOnReserve || disk_ == DiskState::kFull; }

 private:
  enum class DiskState {
    kNone,  // The store has no storage.
    kWritable,
    kOnReserve,  // The disk has filled. Only requests that free space are accepted.
    kFull,       // The reserve is used up too, so nothing is committed.
    kFailed,
  };

  void ApplyQueuedCommands();
  void Apply(core::Command command, absl::Time now);
  void DeliverSlice(Outbox& outbox);
  // Commits the core's changes, and then delivers the effects that were held back for them.
  void Commit();
  // Schedules PurgeSlice(), if the storage has dead rows.
  void PurgeAfter(absl::Duration delay);
  void PurgeSlice();
  void PerformAll(core::Effects effects);
  // Handles a full disk: reloads the core from the last commit, aborts every link, and refuses
  // writes until there is space.
  void RollBack(const absl::Status& error);
  // Accepts writes again if the disk has space, and otherwise schedules another check.
  void CheckDiskSpace();
  // Handles any other disk error. What the disk holds is then unknown, so the engine stops
  // answering.
  void FailStop(const absl::Status& error);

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
  const std::unique_ptr<Storage> storage_;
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

  DiskState disk_;
  Alarm commit_alarm_;
  Alarm disk_space_alarm_;
  Alarm purge_alarm_;
  bool purge_is_due_ = false;
  bool commit_is_due_ = false;
  // The effects of each command since the last commit.
  std::vector<core::Effects> held_effects_;
  uint64_t commits_ = 0;

  // The problems of callers that have been logged since `window_start_`.
  std::set<std::string> logged_caller_problems_;
  absl::Time window_start_;
};

}  // namespace muster::runtime
