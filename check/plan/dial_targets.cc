#include "check/plan/dial_targets.h"

#include <algorithm>

namespace muster::check {
namespace {

constexpr size_t kNeighboursPerSide = 16;

}  // namespace

std::set<int> DialTargets(const std::vector<int>& nodes, int me) {
  const size_t count = nodes.size();
  const auto found = std::ranges::lower_bound(nodes, me);
  if (found == nodes.end() || *found != me) return {};
  const auto place = static_cast<size_t>(found - nodes.begin());
  std::set<int> targets;
  for (size_t step = 1; step <= std::min(kNeighboursPerSide, count - 1); ++step) {
    targets.insert({nodes[(place + step) % count], nodes[(place + count - step) % count]});
  }
  return targets;
}

size_t CountDialledPairs(size_t node_count) {
  return std::min(node_count * kNeighboursPerSide, node_count * (node_count - 1) / 2);
}

}  // namespace muster::check
