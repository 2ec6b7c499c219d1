#include "server/core/torch/rank_tracker.h"

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/problem.h"
#include "server/core/common/rank_summary.h"

namespace muster::core::torch {
namespace {

constexpr size_t kContradictionsMax = 8;

// One process may have two connections, and without pids two from one address cannot be told apart.
bool SurelyDiffer(const v1::Process& a, const v1::Process& b) {
  return a.addresses(0) != b.addresses(0) || a.pid() != b.pid();
}

}  // namespace

v1::Problem RankTracker::ClaimedTwice(uint32_t rank, const Client& client,
                                      const std::string& job) const {
  const RankHolder& holder = holders_.at(rank);
  return MakeProblem(
      v1::Problem::CONFLICT,
      absl::StrCat("PyTorch's ", noun(), " ", rank, " is claimed twice in job ", Quoted(job)),
      {absl::StrCat("first ", muster::Describe(holder.process),
                    holder.closed ? ", which has gone, but whose peers are still connected" : ""),
       "then " + muster::Describe(client.process)},
      holder.closed ? "stop all the workers of the earlier launch first, as `muster run` does"
                    : absl::StrCat("give each process its own ", noun(),
                                   "; two jobs need a port each, from `muster env --job NAME`"));
}

std::optional<v1::Problem> RankTracker::Refuse(const RankClaim& claim, const Client& client,
                                               const std::string& job) {
  const auto held = holders_.find(claim.rank);
  if (held == holders_.end() || !SurelyDiffer(held->second.process, client.process)) {
    return std::nullopt;
  }
  // A rank that died before its world was complete may be started again, and so may an agent.
  if (held->second.closed && (incomplete() || claim.is_node)) return std::nullopt;
  v1::Problem refusal = ClaimedTwice(claim.rank, client, job);
  refusal.add_notes("the second was cut off, since a port serves one job at a time");
  if (contradictions_.size() < kContradictionsMax) contradictions_.push_back(refusal);
  return refusal;
}

std::optional<v1::Problem> RankTracker::Add(const RankClaim& claim, const Client& client,
                                            const std::string& job) {
  nodes_ = claim.is_node;
  const std::string who = muster::Describe(client.process);
  std::optional<v1::Problem> contradiction;
  if (const auto held = holders_.find(claim.rank);
      held != holders_.end() && !held->second.closed &&
      SurelyDiffer(held->second.process, client.process)) {
    contradiction = ClaimedTwice(claim.rank, client, job);
  } else if (claim.world_size != 0 && expected_ != 0 && claim.world_size != expected_) {
    contradiction = MakeProblem(v1::Problem::CONFLICT,
                                "PyTorch's ranks disagree on the world size of job " + Quoted(job),
                                {absl::StrCat("first ", expected_by_, " said ", expected_),
                                 absl::StrCat("then ", who, " said ", claim.world_size)},
                                "give all the same WORLD_SIZE");
  }
  if (contradiction && contradictions_.size() < kContradictionsMax) {
    contradictions_.push_back(*contradiction);
  }
  if (expected_ == 0 && claim.world_size != 0) {
    expected_ = claim.world_size;
    expected_by_ = who;
  }
  if (expected_ == 0 || claim.rank < expected_) {
    holders_[claim.rank] = {client.link, client.process, std::nullopt};
  }
  ranks_[client.link] = claim.rank;
  return contradiction;
}

void RankTracker::Expect(uint32_t count, bool nodes) {
  expected_ = count;
  nodes_ = nodes;
}

void RankTracker::Disconnect(const Client& client) {
  const auto rank = ranks_.extract(client.link);
  const auto holder = rank ? holders_.find(rank.mapped()) : holders_.end();
  if (holder != holders_.end() && holder->second.link == client.link)
    holder->second.closed = client.context.now;
}

std::optional<uint32_t> RankTracker::RankOf(const Client& client) const {
  const auto it = ranks_.find(client.link);
  return nodes_ || it == ranks_.end() ? std::nullopt : std::optional(it->second);
}

v1::Problem RankTracker::Describe(const std::string& job,
                                  const std::vector<v1::Process>& launched) const {
  RankSummary rank_summary;
  RankSet unseen = RankSet::Span(0, expected_);
  uint32_t arrived = 0;
  for (const auto& [rank, holder] : holders_) {
    unseen.Remove(RankSet::Of(rank));
    if (holder.closed) {
      rank_summary.Add({RankSet::Of(rank), v1::WITHDRAWN, &holder.process, "", holder.closed});
    } else {
      ++arrived;
    }
  }
  for (const int rank : nodes_ ? std::vector<int>() : unseen.ToVector()) {
    if (static_cast<size_t>(rank) >= launched.size()) break;
    rank_summary.Add({RankSet::Of(static_cast<uint32_t>(rank)), v1::NOT_SEEN,
                      &launched[static_cast<size_t>(rank)]});
  }
  rank_summary.Add({unseen});

  v1::Problem problem;
  problem.set_expected(expected_);
  problem.set_arrived(arrived);
  problem.set_message(absl::StrCat(
      nodes_ ? "torchrun" : "PyTorch", "'s start-up in job ", Quoted(job),
      " is incomplete: ", DescribeArrivals(arrived, expected_, nodes_ ? "node" : "rank")));
  rank_summary.AppendTo(problem, noun());
  return problem;
}

}  // namespace muster::core::torch
