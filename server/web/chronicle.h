// What a store remembers of its events: how many, the latest, and each run's first failure.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "server/core/common/event.h"

namespace muster::web {

class Chronicle {
 public:
  struct Entry {
    core::Event event;
    absl::Time time;
    std::string run_id;
  };

  // `run_id` is that of the event's job, if it has one.
  void Add(const core::Event& event, std::string run_id);

  // Oldest first.
  const std::deque<Entry>& recent() const { return recent_; }
  // Null if that run has had none.
  const Entry* FirstFailure(const std::string& job, const std::string& run_id) const;
  // By type.
  const auto& counts() const { return counts_; }

 private:
  std::deque<Entry> recent_;
  // By job.
  std::map<std::string, Entry> first_failures_;
  std::array<uint64_t, core::Event::kNames.size()> counts_{};
};

}  // namespace muster::web
