// The store as a state machine, which takes commands and returns effects.
//
//   core::Store store(options, now);
//   for (const Effect& effect : store.Apply(Received{link, request}, now)) Perform(effect);
//   WakeAt(store.next_tick());
//
// It has no sockets, threads, clock or disk, so the same commands at the same times always give the
// same effects. Bad input gets an error reply, and never an assertion. If the store is durable, its
// caller must not perform an effect until the commit that it depends on has been saved, and must
// keep the order of each link's effects.
//
// The Engine in server/runtime/ owns it and calls it from the event loop's thread. It is not
// thread-safe, and nor is anything that it owns.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "server/core/common/change_tracker.h"
#include "server/core/common/commands.h"
#include "server/core/common/job_view.h"
#include "server/core/common/options.h"
#include "server/core/torch/port_table.h"

namespace muster::core {

class Store {
 public:
  Store(Options options, absl::Time now);
  // Rebuilds the store that saved `records`, with the same id. To give its clients time to
  // reconnect, it counts none of them as lost until the silence limit has passed.
  static absl::StatusOr<Store> Load(Options options, std::vector<Record> records, absl::Time now);
  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  ~Store();

  // Fires the timers that are due, handles `command`, and returns what the caller must do. `now`
  // must never go back.
  Effects Apply(Command command, absl::Time now);
  // Returns when the store next needs a Tick, or absl::InfiniteFuture() if it is idle. A store that
  // gets its Tick much later than that concludes that its process was paused.
  absl::Time next_tick() const;
  // Returns whether long work, such as a large `list`, waits for a Continue command.
  bool has_sliced_work() const;

  bool has_changes() const;
  // Starts the next commit, and returns its records for the caller to save. Call MarkSaved() once
  // they are saved, and before taking more.
  std::vector<Record> TakeChanges();
  void MarkSaved();
  // Its number is zero if nothing has been saved.
  const v1::Commit& saved_commit() const;
  // Returns the number of the commit on which the effects of the last Apply() depend, or zero.
  uint64_t commit_for_last_effects() const;

  // Says where the store stands among those on etcd. A standby refuses all but `status`.
  void set_replication(v1::Replication replication);
  const std::optional<v1::Replication>& replication() const;
  // Makes requests that could change something fail with `reason`, until this is called with OK.
  // Those that free space, such as delete, still work unless `even_if_freeing_space` is set.
  void RefuseWrites(absl::Status reason, bool even_if_freeing_space = false);

  struct Stats {
    // The connected members of running attempts, who would notice if the store stopped.
    size_t members = 0;
    size_t torch_connections = 0;
    size_t links = 0;
    size_t jobs = 0;
    uint64_t bytes = 0;
    uint64_t requests = 0;
    // Whether a job has run, and now no job is running or forming. A job that only prepares for
    // another (see Options::auxiliary_job_suffix) does not count as having run.
    bool done = false;
    // As in Context.
    std::map<v1::AttemptRecord::Result, uint64_t> restarts;
  };
  Stats stats() const;
  std::vector<JobSummary> Summarise() const;
  // What the status page shows of one job. `status` lists no members, since `cells` does.
  struct JobView {
    JobSummary summary;
    v1::JobStatus status;
    std::vector<RankCell> cells;
    // The value of Options::history_key. Any client may have written it.
    std::string history_value;
    // The attempts of `muster run`.
    v1::JobHistory attempts;
  };
  std::optional<JobView> ViewJob(const std::string& job) const;
  // Returns the id of the job's latest run, or the empty string if the job has had no attempt.
  std::string RunIdOf(const std::string& job) const;
  bool HasTorchClients(const std::string& job) const;
  // Returns the ports that PortGranted commands have given to jobs.
  const PortTable& ports() const;
  const Options& options() const;

  // Fails if the state contradicts itself, which would be a bug in the core: for example, if a
  // quota differs from the sum of its parts, or a waiter has no timer. It walks the whole state, so
  // it is for tests, which call it after each command.
  absl::Status CheckInvariants() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster::core
