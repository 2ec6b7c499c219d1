// Carries out `muster run --preload`. It keeps a fork server running with the modules of a
// PreloadPlan, and offers it for each attempt's workers. Whatever goes wrong with the server, the
// workers are started afresh instead.
//
// The Runtime owns it, and only the loop's thread calls it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/system/event_loop.h"
#include "launcher/agent/events.h"
#include "launcher/preload/fork_server.h"
#include "launcher/preload/preload_plan.h"
#include "launcher/process/run_options.h"
#include "launcher/process/task_thread.h"
#include "launcher/process/worker_processes.h"

namespace muster::launcher {

class Preloader {
 public:
  // `program` is from FindProgram(). `variables` has a value for each that all workers of all
  // attempts get, and none for each that differs between them. `on_event` is called with
  // Preloading.
  Preloader(EventLoop& loop, const Options& options, const std::vector<std::string>& program,
            EnvironmentChanges variables, std::function<void(const Event&)> on_event);
  ~Preloader();

  void Start();
  // Imports what has been learned without further delay, since another attempt may follow.
  void Hurry();

  // Returns the function that forks the workers, or null if they must be started afresh. Fails if a
  // module that the user has listed cannot be imported. Nothing is imported until EndStart().
  absl::StatusOr<ForkWorkers> BeginStart();
  void EndStart(bool was_forked);

 private:
  void StartServer();
  void StopServer();
  // Starts a new server after `reason`, unless too many have been lost.
  void ReplaceLostServer(const std::string& reason);
  void GiveUp(const std::string& reason);
  void ImportMore();
  uint32_t WorkersAhead() const;
  void SetImporting(std::string what);
  void Tell(const preload::Refusal& refusal);

  void ReadReplies();
  void OnReply(const preload::Reply& reply);
  void OnFailure(const preload::Reply::Failure& failure);
  void ReadReports();
  void OnReport(const preload::Report& report);
  void Save();

  EventLoop& loop_;
  const Options& options_;
  const std::function<void(const Event&)> on_event_;
  const ChildOptions worker_;
  const std::string memory_path_;
  PreloadPlan plan_;

  std::shared_ptr<ForkServer> server_;
  std::optional<Watch> server_watch_;
  // What the server is busy with, or the empty string.
  std::string importing_;
  int lost_servers_ = 0;
  // Set from BeginStart() to EndStart(), with whether the server was offered.
  std::optional<bool> offered_;
  bool has_started_workers_ = false;
  absl::Status failure_;

  Pipe reports_;
  std::string received_;
  std::optional<Watch> reports_watch_;
  Alarm import_alarm_;
  TaskThread file_thread_;
};

}  // namespace muster::launcher
