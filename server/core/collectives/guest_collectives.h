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

  std::vector<v1::Problem> DescribeWaits() const { return many_rounds_.DescribeWaits(); }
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
    // Numbers the rounds in order of age.
    uint64_t serial = 0;
    // Every rank that has entered the round, even if it has withdrawn since.
    RankSet callers = {};
  };
  using Table = std::map<Arrival::Series, Open>;
  struct Timeout {
    Arrival::Series series;
    std::string note;
    Timer forget;
  };

  std::optional<Conflict> FindConflict(const Open& open, const Session& caller,
                                       const v1::CollectiveRequest& collective,
                                       const v1::World& world) const;
  Open& Start(const Arrival& first, const v1::World& world);
  void Erase(Table::iterator entry);
  void Explain(const RankSet& missing, RankSummary& rank_summary) const;
  std::vector<const Round*> ListRounds() const;

  Context& context_;
  Quota& quota_;
  const std::string job_;
  // It is mutable because it caches diagnoses.
  mutable ManyRounds many_rounds_{
      context_, [this] { return ListRounds(); },
      [this](const RankSet& ranks, RankSummary& rank_summary) { Explain(ranks, rank_summary); }};
  Table table_;
  uint64_t last_serial_ = 0;
  // The round of each of Open::callers, by the rank and then the round's serial.
  std::map<std::pair<uint32_t, uint64_t>, const Round*> rounds_by_rank_;
  // The latest round that timed out, so that a guest that just missed it can be told.
  std::optional<Timeout> last_timeout_;
};

}  // namespace muster::core
