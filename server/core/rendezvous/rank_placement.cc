#include "server/core/rendezvous/rank_placement.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/natural_order.h"
#include "base/rank_set.h"

namespace muster::core {
namespace {

constexpr uint32_t kNewcomer = UINT32_MAX;

// Returns the indices of the candidates that asked for no position, in the order in which they get
// one.
std::vector<size_t> ChoosingOrder(const std::vector<Candidate>& candidates) {
  std::map<std::string, uint32_t> host_previous_rank;
  for (const Candidate& candidate : candidates) {
    uint32_t& earlier_rank =
        host_previous_rank.try_emplace(candidate.host, kNewcomer).first->second;
    earlier_rank = std::min(earlier_rank, candidate.previous_rank.value_or(kNewcomer));
  }
  std::vector<uint32_t> earlier_rank;
  std::vector<size_t> order;
  for (const Candidate& candidate : candidates) {
    if (!candidate.position) order.push_back(earlier_rank.size());
    earlier_rank.push_back(host_previous_rank[candidate.host]);
  }
  std::stable_sort(order.begin(), order.end(), [&](size_t i, size_t j) {
    const Candidate& a = candidates[i];
    const Candidate& b = candidates[j];
    if (earlier_rank[i] != earlier_rank[j]) return earlier_rank[i] < earlier_rank[j];
    if (a.host != b.host) return NaturalLess(a.host, b.host);
    return std::tuple(a.previous_rank.value_or(kNewcomer), a.pid) <
           std::tuple(b.previous_rank.value_or(kNewcomer), b.pid);
  });
  return order;
}

// Returns a map from a position to the index of the candidate that starts there.
std::optional<std::map<uint32_t, size_t>> AssignPositions(const std::vector<Candidate>& candidates,
                                                          bool each_is_a_node) {
  const auto width = [each_is_a_node](const Candidate& candidate) {
    return each_is_a_node ? 1 : candidate.rank_count;
  };
  uint32_t total = 0;
  for (const Candidate& candidate : candidates) total += width(candidate);

  // In a world that has come out smaller than its maximum, node ranks still give the order.
  for (const Candidate& candidate : candidates) {
    if (each_is_a_node && candidate.position) total = std::max(total, *candidate.position + 1);
  }
  RankSet free = RankSet::Span(0, total);
  std::map<uint32_t, size_t> by_position;
  const auto take = [&](uint32_t position, size_t index) {
    free.Remove(RankSet::Span(position, width(candidates[index])));
    by_position[position] = index;
  };
  for (size_t i = 0; i < candidates.size(); ++i) {
    const std::optional<uint32_t> position = candidates[i].position;
    if (!position) continue;
    if (*position + width(candidates[i]) > total) return std::nullopt;
    take(*position, i);
  }
  for (const size_t i : ChoosingOrder(candidates)) {
    const auto gap = std::find_if(
        free.ranges().begin(), free.ranges().end(),
        [&](const auto& range) { return range.second - range.first >= width(candidates[i]); });
    if (gap == free.ranges().end()) return std::nullopt;
    take(gap->first, i);
  }
  return by_position;
}

}  // namespace

void KeepNodeRanks(const std::map<uint32_t, std::string>& previous_hosts,
                   std::vector<Candidate>& candidates) {
  std::map<uint32_t, std::string> free = previous_hosts;
  for (const Candidate& candidate : candidates) {
    if (candidate.position) free.erase(*candidate.position);
  }
  for (Candidate& candidate : candidates) {
    const std::optional<uint32_t> had = candidate.previous_node_rank;
    if (!candidate.position && had && free.erase(*had) > 0) candidate.position = had;
  }
  std::multimap<std::string, uint32_t> free_by_host;
  for (const auto& [node_rank, host] : free) free_by_host.emplace(host, node_rank);
  for (Candidate& candidate : candidates) {
    const auto same_host = free_by_host.lower_bound(candidate.host);
    if (candidate.position || same_host == free_by_host.end() || same_host->first != candidate.host)
      continue;
    candidate.position = free_by_host.extract(same_host).mapped();
  }
}

std::optional<std::vector<Placement>> AssignRanks(const std::vector<Candidate>& candidates,
                                                  bool each_is_a_node) {
  const auto by_position = AssignPositions(candidates, each_is_a_node);
  if (!by_position) return std::nullopt;

  std::vector<Placement> placements(candidates.size());
  std::map<std::string, uint32_t> node_of_host;
  std::vector<uint32_t> node_sizes;
  uint32_t next_rank = 0;
  for (const auto& [position, i] : *by_position) {
    auto node = static_cast<uint32_t>(node_sizes.size());
    if (!each_is_a_node) node = node_of_host.try_emplace(candidates[i].host, node).first->second;
    if (node == node_sizes.size()) node_sizes.push_back(0);
    placements[i] = {next_rank, candidates[i].rank_count, node_sizes[node], 0, node};
    next_rank += candidates[i].rank_count;
    node_sizes[node] += candidates[i].rank_count;
  }
  for (Placement& placement : placements)
    placement.local_world_size = node_sizes[placement.node_rank];
  return placements;
}

}  // namespace muster::core
