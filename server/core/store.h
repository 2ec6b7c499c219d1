// The store as a state machine: commands in, effects out.
//
//   core::Store store(options, now);
//   for (const Effect& effect : store.Apply(Received{link, request}, now)) Perform(effect);
//   WakeAt(store.next_tick());
//
// It has no sockets, threads, clock or disk, so the same commands at the same times always give the
// same effects. Not thread-safe. Bad input gets an error reply and never an assertion.
//
// If it is durable, no effect may be performed until the changes made up to then are on disk.
#pragma once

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
  // The store that left `records`, with its id. Its clients have the silence limit to come back.
  static absl::StatusOr<Store> Load(Options options, std::vector<Record> records, absl::Time now);
  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  ~Store();

  // `now` must never go back.
  Effects Apply(Command command, absl::Time now);
  // When a Tick next has work to do; absl::InfiniteFuture() for an idle store. A store that gets
  // its Tick much later than that concludes that it was paused.
  absl::Time next_tick() const;

  bool has_changes() const;
  std::vector<Record> TakeChanges();
  // Requests that could change something fail with `reason`, until it is OK again. Deleting,
  // resetting and leaving go on, unless `even_if_freeing_space`.
  void RefuseWrites(absl::Status reason, bool even_if_freeing_space = false);

  struct Stats {
    // Who would notice if the store stopped.
    size_t members = 0;
    size_t torch_connections = 0;
    size_t links = 0;
    size_t jobs = 0;
    uint64_t bytes = 0;
    uint64_t requests = 0;
    // A job other than a check has run, and now none runs or forms.
    bool done = false;
  };
  Stats stats() const;
  std::vector<JobSummary> Summarise() const;
  // One job, closely. Its `status` lists no members.
  struct JobView {
    JobSummary summary;
    v1::JobStatus status;
    std::vector<RankCell> cells;
    // What the latest check filed. Any client may have written it.
    std::string verdict;
  };
  std::optional<JobView> ViewJob(const std::string& job) const;
  // Empty if the job has had no attempt.
  std::string RunIdOf(const std::string& job) const;
  bool HasTorchClients(const std::string& job) const;
  // Those that PortGranted has given out.
  const PortTable& ports() const;
  const Options& options() const;

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace muster::core
