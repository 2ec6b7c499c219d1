// Takes a store that shares a state in etcd from standby to active and back, on a thread of its
// own.
//
// The Server owns it. The hooks run on that thread, and during Start() on the caller's.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "server/core/store.h"
#include "server/etcd/election.h"

namespace muster {

class Failover {
 public:
  struct Hooks {
    std::function<void(core::Store, std::shared_ptr<Storage>)> activate;
    // Is called whenever what is known of the stores has changed.
    std::function<void(const v1::Replication&)> show;
    // Any thread may call this one.
    std::function<void(core::Event)> log;
    // Is called if the state cannot be used, and waiting will not change that.
    std::function<void(const absl::Status&)> fail;
  };

  // `self` describes this store, without a lease.
  Failover(const std::shared_ptr<etcd::Client>& client, etcd::Candidate self, core::Options options,
           Hooks hooks);
  ~Failover();

  // Makes the store active if no other is, and then starts the thread. Fails if etcd or the state
  // cannot be used.
  absl::Status Start();
  // Stops the thread, so that no hook but `log` is called again.
  void Stop();
  // Lets a standby take over at once. Call it after Stop(), once the engine has stopped too.
  void Resign() { election_.Resign(); }
  // Says that the engine has become a standby again. Any thread may call it.
  void OnReplaced(const absl::Status& reason);

 private:
  void Run();
  // Follows the active store, and takes over if there is none.
  absl::Status TryToTakeOver(absl::Duration timeout);
  absl::Status TakeOver(const std::shared_ptr<Storage>& storage);
  // Shows the view of the stores, with `problem`. Logs what has changed.
  void Show(const absl::Status& problem);
  void Log(core::Event::Type type, std::string text) const { hooks_.log({type, std::move(text)}); }

  const etcd::Url url_;
  const core::Options options_;
  const Hooks hooks_;
  etcd::Election election_;
  // Only the thread uses these three, once it runs.
  bool is_active_ = false;
  v1::Replication shown_;
  std::string logged_role_;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  // mutex_ guards these two.
  absl::Status replaced_;
  std::weak_ptr<Storage> loading_;
  std::thread thread_;
};

}  // namespace muster
