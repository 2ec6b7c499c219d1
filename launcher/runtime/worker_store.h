// The TCPStore that node 0 runs for the workers of one attempt, at MASTER_ADDR and MASTER_PORT.
//
// The Runtime owns it, and calls it on the event loop's thread. The store has threads of its own,
// which wait for nothing outside this process.
#pragma once

#include <functional>
#include <memory>

#include "discovery/rendezvous_config.h"
#include "launcher/agent/actions.h"
#include "launcher/process/run_options.h"
#include "server/server.h"

namespace muster::launcher {

class WorkerStore {
 public:
  // Starts a store, on --master-port if that is given. If `hosted` is the job's own store and is on
  // that port, it serves the workers too. `on_finding` is called on the store's thread.
  static absl::StatusOr<std::unique_ptr<WorkerStore>> Open(
      const discovery::RendezvousConfig& config, const Options& run, bool on_loopback,
      std::shared_ptr<Server> hosted, std::function<void(const v1::Problem&)> on_finding);
  // Hangs up on the workers. `on_finding` is not called after this.
  ~WorkerStore();

  void Admit(const AdmitWorkers& admit);
  Server& server() const { return *server_; }

 private:
  WorkerStore() = default;

  std::shared_ptr<Server> server_;
  std::string job_;
  std::function<void(const v1::Problem&)> on_finding_;
};

}  // namespace muster::launcher
