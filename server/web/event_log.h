// Keeps in memory what the status page and the metrics show of a store's events: a count for each
// type, the most recent events, and the first failure of each job's run.
//
// The Server owns the EventLog. Only the event loop's callbacks may call it.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "server/core/common/event.h"

namespace muster::web {

class EventLog {
 public:
  struct Entry {
    core::Event event;
    absl::Time time;
    std::string run_id;
  };

  // Records `event`. `run_id` is the current run of the event's job, or empty if there is none.
  void Add(const core::Event& event, std::string run_id);

  // Returns the most recent events, oldest first.
  const std::deque<Entry>& recent() const { return recent_; }
  // Returns the first failure of that run of `job`, or null if none is on record.
  const Entry* FirstFailure(const std::string& job, const std::string& run_id) const;
  // Returns the number of events so far, indexed by core::Event::Type.
  const auto& counts() const { return counts_; }

 private:
  std::deque<Entry> recent_;
  // Keyed by job.
  std::map<std::string, Entry> first_failures_;
  std::array<uint64_t, core::Event::kNames.size()> counts_{};
};

}  // namespace muster::web
