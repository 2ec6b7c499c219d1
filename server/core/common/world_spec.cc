#include "server/core/common/world_spec.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "proto/describe.h"

namespace muster::core {

absl::StatusOr<v1::World> CompleteWorld(v1::World world, const Options& options) {
  if (world.min() == 0) {
    if (options.default_world_size == 0) {
      return UsageError("the world size is not known")
          .Hint("pass it, set WORLD_SIZE, or start the store with `muster serve --world-size N`");
    }
    world.set_unit(v1::World::RANKS);
    world.set_min(options.default_world_size);
    world.set_source("muster serve --world-size");
  }
  if (world.max() == 0) world.set_max(world.min());
  return world;
}

uint32_t StatedMax(const v1::World& world) {
  return world.max() - std::min(world.spares(), world.max() - world.min());
}

bool SameSize(const v1::World& a, const v1::World& b) {
  return a.unit() == b.unit() && a.min() == b.min() && a.max() == b.max();
}

absl::string_view UnitOf(const v1::World& world) {
  return world.unit() == v1::World::NODES ? "node" : "rank";
}

absl::string_view PositionNoun(const v1::World& world) {
  return world.unit() == v1::World::NODES ? "node rank" : "rank";
}

std::string DescribeSize(const v1::World& world) {
  return absl::StrCat(world.min() == StatedMax(world) ? "" : absl::StrCat(world.min(), " to "),
                      Count(StatedMax(world), UnitOf(world)),
                      world.source().empty() ? "" : " (from " + Printable(world.source()) + ")");
}

absl::Status CheckInRange(const std::string& job, const v1::Process& caller, uint32_t first,
                          uint32_t count, const v1::World& world) {
  const uint64_t last = uint64_t{first} + count - 1;
  if (last < world.max()) return absl::OkStatus();
  return Error(
             absl::StatusCode::kFailedPrecondition,
             absl::StrCat(PositionNoun(world), " ", last, " is out of range in job ", Quoted(job)))
      .Note(absl::StrCat(Describe(caller), " asked for it in a world of ", DescribeSize(world)))
      .Hint(absl::StrCat(PositionNoun(world), "s count from 0, so the last is ", world.max() - 1));
}

}  // namespace muster::core
