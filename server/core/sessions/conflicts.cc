#include "server/core/sessions/conflicts.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "proto/describe.h"
#include "proto/problem.h"

namespace muster::core {
namespace {

// "2 to 4 nodes (from --nnodes)".
std::string DescribeSize(const v1::World& world) {
  return absl::StrCat(world.min() == StatedMax(world) ? "" : absl::StrCat(world.min(), " to "),
                      Count(StatedMax(world), UnitOf(world)),
                      world.source().empty() ? "" : " (from " + Printable(world.source()) + ")");
}

Conflict Between(const SessionPtr& holder, const Session& caller, std::string message,
                 const std::string& held, const std::string& wanted, std::string hint) {
  return {holder, MakeProblem(v1::Problem::CONFLICT, std::move(message),
                              {absl::StrCat("first ", Describe(holder->process()), held),
                               absl::StrCat("then ", Describe(caller.process()), wanted)},
                              std::move(hint))};
}

}  // namespace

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

absl::Status CheckInRange(const std::string& job, const Session& caller, uint32_t first,
                          uint32_t count, const v1::World& world) {
  const uint64_t last = uint64_t{first} + count - 1;
  if (last < world.max()) return absl::OkStatus();
  return Error(
             absl::StatusCode::kFailedPrecondition,
             absl::StrCat(PositionNoun(world), " ", last, " is out of range in job ", Quoted(job)))
      .Note(absl::StrCat(Describe(caller.process()), " asked for it in a world of ",
                         DescribeSize(world)))
      .Hint(absl::StrCat(PositionNoun(world), "s count from 0, so the last is ", world.max() - 1));
}

Conflict WorldSizeConflict(const std::string& job, const SessionPtr& holder, const v1::World& held,
                           const Session& caller, const v1::World& wanted) {
  return Between(holder, caller, "processes disagree on the world size of job " + Quoted(job),
                 " said " + DescribeSize(held), " said " + DescribeSize(wanted),
                 "give all the same size; if these are two jobs, name each (--job, MUSTER_JOB)");
}

Conflict PositionConflict(const std::string& job, const SessionPtr& holder, const Session& caller,
                          const RankSet& positions, absl::string_view noun) {
  return Between(holder, caller,
                 absl::StrCat(positions.Describe(noun), positions.size() == 1 ? " is" : " are",
                              " claimed twice in job ", Quoted(job)),
                 ", which is still running", "",
                 absl::StrCat("give each process its own ", noun,
                              "; if these are two jobs, name each (--job, MUSTER_JOB)"));
}

Conflict CommandConflict(const std::string& job, const SessionPtr& holder, const Session& caller) {
  return Between(
      holder, caller,
      "processes disagree on the user, the program or its arguments in job " + Quoted(job), "",
      ", which may be of another job",
      "name the job with MUSTER_JOB; the processes of a named job may differ");
}

Conflict SettingConflict(const std::string& job, const SessionPtr& holder, const std::string& held,
                         const Session& caller, const std::string& wanted,
                         const std::string& name) {
  return Between(
      holder, caller,
      absl::StrCat("processes disagree on ", Printable(name), " in job ", Quoted(job)),
      " said " + Quoted(held), " said " + Quoted(wanted),
      job == kDefaultJob
          ? "make them agree, or name the job with --job or MUSTER_JOB; two jobs need a name each"
          : "make them agree; if these are two jobs, name each (--job, MUSTER_JOB)");
}

std::string DescribeRefusal(const v1::Problem& refusal) {
  return absl::StrCat("a call was refused: ", refusal.message(), ": ",
                      absl::StrJoin(refusal.notes(), "; "));
}

}  // namespace muster::core
