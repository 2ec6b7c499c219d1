// What the status page and the metrics show of a job, beyond what `muster status` does.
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
  // Likeliest to be looked for first.
  enum class Phase { kForming, kRunning, kFailed, kFinished, kIdle };
  static constexpr auto kPhaseNames =
      std::to_array<std::string_view>({"forming", "running", "failed", "finished", "idle"});

  std::string name;
  Phase phase = Phase::kIdle;
  // Of the latest attempt. The counts are zero unless it is running.
  std::string run_id = {};
  uint32_t ranks = 0;
  uint32_t lost_ranks = 0;
  uint64_t keys = 0;
  absl::Time last_used = {};
};

// One process, or the place of some that have not come.
struct RankCell {
  // Each is empty if it is not known.
  std::string host;
  RankSet ranks;
  // How many places it fills.
  uint32_t width = 0;
  v1::Presence presence = v1::NOT_SEEN;
  std::string waiting = {};
};

}  // namespace muster::core
