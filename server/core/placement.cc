#include "server/core/placement.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/rank_set.h"
#include "base/text.h"

namespace muster::core {
namespace {

constexpr uint32_t kNewcomer = UINT32_MAX;

// Indices of the applicants that asked for no position, in the order in which they choose.
std::vector<size_t> ChoosingOrder(const std::vector<Applicant>& applicants) {
  std::map<std::string, uint32_t> host_seniority;
  for (const Applicant& applicant : applicants) {
    uint32_t& seniority = host_seniority.try_emplace(applicant.host, kNewcomer).first->second;
    seniority = std::min(seniority, applicant.previous_rank.value_or(kNewcomer));
  }
  std::vector<uint32_t> seniority;
  std::vector<size_t> order;
  for (const Applicant& applicant : applicants) {
    if (!applicant.position) order.push_back(seniority.size());
    seniority.push_back(host_seniority[applicant.host]);
  }
  std::stable_sort(order.begin(), order.end(), [&](size_t i, size_t j) {
    const Applicant& a = applicants[i];
    const Applicant& b = applicants[j];
    if (seniority[i] != seniority[j]) return seniority[i] < seniority[j];
    if (a.host != b.host) return NaturalLess(a.host, b.host);
    return std::tuple(a.previous_rank.value_or(kNewcomer), a.pid) <
           std::tuple(b.previous_rank.value_or(kNewcomer), b.pid);
  });
  return order;
}

// From each position to the index of the applicant that starts there.
std::optional<std::map<uint32_t, size_t>> Seat(const std::vector<Applicant>& applicants,
                                               bool each_is_a_node) {
  const auto width = [each_is_a_node](const Applicant& applicant) {
    return each_is_a_node ? 1 : applicant.rank_count;
  };
  uint32_t total = 0;
  for (const Applicant& applicant : applicants) total += width(applicant);

  // In a world that has come out smaller than its maximum, node ranks still give the order.
  for (const Applicant& applicant : applicants) {
    if (each_is_a_node && applicant.position) total = std::max(total, *applicant.position + 1);
  }
  RankSet free = RankSet::Span(0, total);
  std::map<uint32_t, size_t> seats;
  const auto take = [&](uint32_t position, size_t index) {
    free.Remove(RankSet::Span(position, width(applicants[index])));
    seats[position] = index;
  };
  for (size_t i = 0; i < applicants.size(); ++i) {
    const std::optional<uint32_t> position = applicants[i].position;
    if (!position) continue;
    if (*position + width(applicants[i]) > total) return std::nullopt;
    take(*position, i);
  }
  for (const size_t i : ChoosingOrder(applicants)) {
    const auto gap = std::find_if(
        free.ranges().begin(), free.ranges().end(),
        [&](const auto& range) { return range.second - range.first >= width(applicants[i]); });
    if (gap == free.ranges().end()) return std::nullopt;
    take(gap->first, i);
  }
  return seats;
}

}  // namespace

std::optional<std::vector<Place>> PlaceApplicants(const std::vector<Applicant>& applicants,
                                                  bool each_is_a_node) {
  const auto seats = Seat(applicants, each_is_a_node);
  if (!seats) return std::nullopt;

  std::vector<Place> places(applicants.size());
  std::map<std::string, uint32_t> node_of_host;
  std::vector<uint32_t> node_sizes;
  uint32_t next_rank = 0;
  for (const auto& [position, i] : *seats) {
    auto node = static_cast<uint32_t>(node_sizes.size());
    if (!each_is_a_node) node = node_of_host.try_emplace(applicants[i].host, node).first->second;
    if (node == node_sizes.size()) node_sizes.push_back(0);
    places[i] = {next_rank, applicants[i].rank_count, node_sizes[node], 0, node};
    next_rank += applicants[i].rank_count;
    node_sizes[node] += applicants[i].rank_count;
  }
  for (Place& place : places) place.local_world_size = node_sizes[place.node_rank];
  return places;
}

}  // namespace muster::core
