// Completes, compares and describes the world size that a caller states, as a v1::World. A position
// in a world is a rank, or a node rank where the world is sized in nodes. The functions are pure.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "muster/v1/store.pb.h"
#include "server/core/common/options.h"

namespace muster::core {

// Returns `world` with its minimum, maximum and source filled in. Fails if neither the caller nor
// the store's options give a size.
absl::StatusOr<v1::World> CompleteWorld(v1::World world, const Options& options);

// Returns the world's largest size as the user gave it, which leaves out the spares.
uint32_t StatedMax(const v1::World& world);
bool SameSize(const v1::World& a, const v1::World& b);

// Returns "rank" or "node".
absl::string_view UnitOf(const v1::World& world);
// Returns "rank" or "node rank".
absl::string_view PositionNoun(const v1::World& world);
// Returns text such as "2 to 4 nodes (from --nnodes)".
std::string DescribeSize(const v1::World& world);

// Fails unless the `count` positions from `first` on all lie within `world`.
absl::Status CheckInRange(const std::string& job, const v1::Process& caller, uint32_t first,
                          uint32_t count, const v1::World& world);

}  // namespace muster::core
