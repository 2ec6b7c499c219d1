// The collectives of one attempt's members. A rank's nth call of a name enters round n. So a round
// that has failed is kept until every rank that might still call has been given its diagnosis.
//
// Each Attempt owns one. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "server/core/collectives/round.h"

namespace muster::state {
class Series;
}

namespace muster::core {

class MemberCollectives {
 public:
  // `explain` adds what is known of the given ranks to a diagnosis.
  MemberCollectives(Context& context, Quota& quota, std::string job, uint64_t attempt_serial,
                    std::function<void(const RankSet&, RankSummary&)> explain);

  void Enter(Arrival arrival);
  // Fails every round, now or later, whose group has any of `ranks`.
  void MarkGone(const RankSet& ranks);
  void FailAll(const v1::Problem& problem);
  // Returns the latest round of that name, of any group, if it is open. Returns null otherwise.
  Round* FindOpen(const std::string& name);
  absl::Status Load(state::Series& saved);

  const RankSet& gone() const { return gone_; }
  std::vector<v1::Problem> DescribeWaits() const { return many_rounds_.DescribeWaits(); }

  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Rounds {
    // Oldest first.
    std::list<Round> list;
    PersistentRecord record;
  };
  using Table = std::map<Arrival::Series, Rounds>;

  Round& AddRound(Table::iterator series, Round::Shape shape);
  // Drops the rounds that no other rank can enter, and returns the next series. Call it after any
  // change.
  Table::iterator Prune(Table::iterator series);
  void UpdateRecord(Table::iterator series);
  std::vector<const Round*> ListRounds() const;

  Context& context_;
  Quota& quota_;
  const std::string job_;
  const uint64_t attempt_serial_;
  const std::function<void(const RankSet&, RankSummary&)> explain_;
  RankSet gone_;
  // Includes the group of every open round.
  RankSet awaited_;
  // How many calls of MarkGone() have not walked the table since the last that did.
  size_t skipped_walks_ = 0;
  // It is mutable because it caches diagnoses.
  mutable ManyRounds many_rounds_{context_, [this] { return ListRounds(); }, explain_};
  Table table_;
};

}  // namespace muster::core
