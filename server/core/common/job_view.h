// What the status page and the metrics show of a job, beyond what `muster status` shows. These are
// plain values.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/rank_set.h"
#include "muster/v1/store.pb.h"

namespace muster::core {

struct JobSummary {
  // The page lists jobs in this order, which puts first those that a user is likeliest to look for.
  enum class Phase { kForming, kRunning, kFailed, kStopped, kFinished, kIdle };
  static constexpr auto kPhaseNames = std::to_array<std::string_view>(
      {"forming", "running", "failed", "stopped", "finished", "idle"});

  std::string name;
  Phase phase = Phase::kIdle;
  // These three describe the latest attempt. The counts are zero unless it is running.
  std::string run_id = {};
  uint32_t ranks = 0;
  uint32_t lost_ranks = 0;
  uint64_t keys = 0;
  absl::Time last_used = {};
  // It has only `stall`, `stragglers` and `exclusions`.
  v1::JobStatus watched = {};
  // How long a run that goes on has been stalled, or between attempts.
  absl::Duration time_without_progress = {};
};

// One cell of the page's grid of ranks. It stands for one process, or for some that have not come.
struct RankCell {
  // The host and the ranks are empty if they are not known.
  std::string host;
  RankSet ranks;
  // How many ranks the cell stands for, or nodes while a world that is sized in nodes is forming.
  uint32_t width = 0;
  v1::Presence presence = v1::NOT_SEEN;
  std::string waiting = {};
};

}  // namespace muster::core
