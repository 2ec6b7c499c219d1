// The collectives of one attempt. A rank's nth call of a name is round n, so a failed round stays
// until every rank that might still call has been given its diagnosis.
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
  MemberCollectives(Context& context, Quota& quota, std::string job, uint64_t attempt_serial,
                    std::function<void(const RankSet&, RankSummary&)> explain);

  void Enter(Arrival arrival);
  // Fails the rounds, now and to come, that contain any of `ranks`.
  void MarkGone(const RankSet& ranks);
  void FailAll(const v1::Problem& problem);
  absl::Status Load(state::Series& saved);

  const RankSet& gone() const { return gone_; }
  std::vector<v1::Problem> DescribeWaits() const;

 private:
  struct Rounds {
    // Oldest first.
    std::list<Round> list;
    PersistentRecord record;
  };
  using Table = std::map<Arrival::Series, Rounds>;

  Round& AddRound(Table::iterator series, Round::Shape shape);
  // Call after any change. Drops the rounds that nobody else can enter. Returns the next series.
  Table::iterator Prune(Table::iterator series);
  void UpdateRecord(Table::iterator series);

  Context& context_;
  Quota& quota_;
  const std::string job_;
  const uint64_t attempt_serial_;
  const std::function<void(const RankSet&, RankSummary&)> explain_;
  RankSet gone_;
  Table table_;
};

}  // namespace muster::core
