// The collectives of a job's guests: callers, such as shell scripts, that state a rank and a world
// size without joining. A name has one round at most, which is forgotten as soon as it is over.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/core/collectives/round.h"

namespace muster::core {

class GuestCollectives {
 public:
  GuestCollectives(Context& context, Quota& quota, std::string job);

  // If this returns a rivalry, the call is unanswered and `request` unchanged.
  std::optional<Conflict> Enter(const Call& call, v1::Request& request);
  void FailAll(const v1::Problem& problem);

  std::vector<v1::Problem> DescribeWaits() const;
  bool any_open() const { return !table_.empty(); }
  // Every rank of the first open round's world. There must be one.
  void ExplainAll(RankSummary& rank_summary) const {
    Explain(RankSet::Span(0, table_.begin()->second.world.max()), rank_summary);
  }
  bool idle() const { return table_.empty() && !last_timeout_; }

 private:
  struct Open {
    v1::World world;
    std::unique_ptr<Round> round;
    // That of the first guest to state one.
    v1::Command command = {};
  };
  struct Timeout {
    Arrival::Series series;
    std::string note;
    Timer forget;
  };

  std::optional<Conflict> FindConflict(const Open& open, const Session& caller,
                                       const v1::CollectiveRequest& collective,
                                       const v1::World& world) const;
  Open& Start(const Arrival& first, const v1::World& world);
  void Explain(const RankSet& missing, RankSummary& rank_summary) const;

  Context& context_;
  Quota& quota_;
  const std::string job_;
  std::map<Arrival::Series, Open> table_;
  // The latest round to time out, so that whoever just missed it can be told.
  std::optional<Timeout> last_timeout_;
};

}  // namespace muster::core
