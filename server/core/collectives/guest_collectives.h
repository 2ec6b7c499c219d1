// The collectives of a job's guests. A guest is a caller, such as a shell script, that states a
// rank and a world size without joining. Each name has at most one round, which is forgotten as
// soon as it is over.
//
// Each Job owns one. Only the thread that calls the Store may use it.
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

  // Enters the call in its round. If this returns a conflict, the call has not been answered and
  // `request` is unchanged.
  std::optional<Conflict> Enter(const Call& call, v1::Request& request);
  void FailAll(const v1::Problem& problem);
  // Returns a round of that name, of any group, or null.
  Round* FindOpen(const std::string& name);

  std::vector<v1::Problem> DescribeWaits() const;
  bool any_open() const { return !table_.empty(); }
  // Adds the state of every rank in the world of the first open round. There must be an open round.
  void ExplainAll(RankSummary& rank_summary) const {
    Explain(RankSet::Span(0, table_.begin()->second.world.max()), rank_summary);
  }
  bool idle() const { return table_.empty() && !last_timeout_; }

  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Open {
    v1::World world;
    std::unique_ptr<Round> round;
    // The command of the first guest that stated one.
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
  // The latest round that timed out, so that a guest that just missed it can be told.
  std::optional<Timeout> last_timeout_;
};

}  // namespace muster::core
