#include "server/core/torch/turnout.h"

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "proto/describe.h"
#include "proto/problem.h"
#include "server/core/roll_call.h"

namespace muster::core::torch {
namespace {

constexpr size_t kContradictionsMax = 8;

// Two connections may be one process's, and without pids there is no telling.
bool SurelyDiffer(const v1::Process& a, const v1::Process& b) {
  return a.addresses(0) != b.addresses(0) || a.pid() != b.pid();
}

}  // namespace

v1::Problem Turnout::ClaimedTwice(uint32_t rank, const Peer& peer, const std::string& job) const {
  const Seat& seat = seats_.at(rank);
  return MakeProblem(
      v1::Problem::CONFLICT,
      absl::StrCat("PyTorch's ", noun(), " ", rank, " is claimed twice in job ", Quoted(job)),
      {absl::StrCat("first ", muster::Describe(seat.process),
                    seat.closed ? ", which has gone, but whose peers are still connected" : ""),
       "then " + muster::Describe(peer.process)},
      seat.closed ? "stop all the workers of the earlier launch first, as `muster run` does"
                  : absl::StrCat("give each process its own ", noun(),
                                 "; two jobs need a port each, from `muster env --job NAME`"));
}

std::optional<v1::Problem> Turnout::Refuse(const Claim& claim, const Peer& peer,
                                           const std::string& job) {
  const auto held = seats_.find(claim.rank);
  if (held == seats_.end() || !SurelyDiffer(held->second.process, peer.process)) {
    return std::nullopt;
  }
  // A rank that died before its world was complete may be started again, and so may an agent.
  if (held->second.closed && (incomplete() || claim.is_node)) return std::nullopt;
  v1::Problem refusal = ClaimedTwice(claim.rank, peer, job);
  refusal.add_notes("the second was cut off, since a port serves one job at a time");
  if (contradictions_.size() < kContradictionsMax) contradictions_.push_back(refusal);
  return refusal;
}

std::optional<v1::Problem> Turnout::Add(const Claim& claim, const Peer& peer,
                                        const std::string& job) {
  nodes_ = claim.is_node;
  const std::string who = muster::Describe(peer.process);
  std::optional<v1::Problem> contradiction;
  if (const auto held = seats_.find(claim.rank); held != seats_.end() && !held->second.closed &&
                                                 SurelyDiffer(held->second.process, peer.process)) {
    contradiction = ClaimedTwice(claim.rank, peer, job);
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
    seats_[claim.rank] = {peer.link, peer.process, std::nullopt};
  }
  ranks_[peer.link] = claim.rank;
  return contradiction;
}

void Turnout::Expect(uint32_t count, bool nodes) {
  expected_ = count;
  nodes_ = nodes;
}

void Turnout::Disconnect(const Peer& peer) {
  const auto rank = ranks_.extract(peer.link);
  const auto seat = rank ? seats_.find(rank.mapped()) : seats_.end();
  if (seat != seats_.end() && seat->second.link == peer.link)
    seat->second.closed = peer.context.now;
}

std::optional<uint32_t> Turnout::RankOf(const Peer& peer) const {
  const auto it = ranks_.find(peer.link);
  return nodes_ || it == ranks_.end() ? std::nullopt : std::optional(it->second);
}

v1::Problem Turnout::Describe(const std::string& job,
                              const std::vector<v1::Process>& launched) const {
  RollCall roll;
  RankSet unseen = RankSet::Span(0, expected_);
  uint32_t arrived = 0;
  for (const auto& [rank, seat] : seats_) {
    unseen.Remove(RankSet::Of(rank));
    if (seat.closed) {
      roll.Add({RankSet::Of(rank), v1::WITHDRAWN, &seat.process, "", seat.closed});
    } else {
      ++arrived;
    }
  }
  for (const int rank : nodes_ ? std::vector<int>() : unseen.ToVector()) {
    if (static_cast<size_t>(rank) >= launched.size()) break;
    roll.Add({RankSet::Of(static_cast<uint32_t>(rank)), v1::NOT_SEEN,
              &launched[static_cast<size_t>(rank)]});
  }
  roll.Add({unseen});

  v1::Problem problem;
  problem.set_expected(expected_);
  problem.set_arrived(arrived);
  problem.set_message(absl::StrCat(
      nodes_ ? "torchrun" : "PyTorch", "'s start-up in job ", Quoted(job),
      " is incomplete: ", DescribeTurnout(arrived, expected_, nodes_ ? "node" : "rank")));
  roll.AppendTo(problem, noun());
  return problem;
}

}  // namespace muster::core::torch
