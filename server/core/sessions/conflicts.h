// The world that a caller expects, and the words for callers that contradict each other.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/rank_set.h"
#include "server/core/sessions/session.h"

namespace muster::core {

// `world` with its minimum, maximum and source filled in.
absl::StatusOr<v1::World> CompleteWorld(v1::World world, const Options& options);

// The world's largest size as the user gave it, without spares.
uint32_t StatedMax(const v1::World& world);

bool SameSize(const v1::World& a, const v1::World& b);

// "rank" or "node".
absl::string_view UnitOf(const v1::World& world);
// "rank" or "node rank".
absl::string_view PositionNoun(const v1::World& world);

// Fails if the `count` positions from `first` on do not all lie within `world`.
absl::Status CheckInRange(const std::string& job, const Session& caller, uint32_t first,
                          uint32_t count, const v1::World& world);

Conflict WorldSizeConflict(const std::string& job, const SessionPtr& holder, const v1::World& held,
                           const Session& caller, const v1::World& wanted);
Conflict PositionConflict(const std::string& job, const SessionPtr& holder, const Session& caller,
                          const RankSet& positions, absl::string_view noun);
Conflict CommandConflict(const std::string& job, const SessionPtr& holder, const Session& caller);
Conflict SettingConflict(const std::string& job, const SessionPtr& holder, const std::string& held,
                         const Session& caller, const std::string& wanted, const std::string& name);

// One line about a refusal, for those who go on waiting.
std::string DescribeRefusal(const v1::Problem& refusal);

}  // namespace muster::core
