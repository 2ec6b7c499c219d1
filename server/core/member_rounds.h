// The collectives of one attempt. A rank's nth call of a name is round n, so a failed round stays
// until every rank that might still call has been given its diagnosis.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "server/core/round.h"

namespace muster::core {

class MemberRounds {
 public:
  MemberRounds(Context& context, std::string job,
               std::function<void(const RankSet&, RollCall&)> explain);

  void Enter(Arrival arrival);
  // Fails the rounds, now and to come, that contain any of `ranks`.
  void MarkGone(const RankSet& ranks);
  void FailAll(const v1::Problem& problem);

  const RankSet& gone() const { return gone_; }
  std::vector<v1::Problem> DescribeWaits() const;

 private:
  using Table = std::map<Arrival::Series, std::list<Round>>;

  // Drops the series' rounds that nobody else can enter. Returns the next series.
  Table::iterator Prune(Table::iterator series);

  Context& context_;
  const std::string job_;
  const std::function<void(const RankSet&, RollCall&)> explain_;
  RankSet gone_;
  // Oldest round first.
  Table table_;
};

}  // namespace muster::core
