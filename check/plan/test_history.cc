#include "check/plan/test_history.h"

namespace muster::check {

Path TestHistory::PathBetween(int a, int b) const {
  const auto first = cliques.find(a);
  const auto second = cliques.find(b);
  return first != cliques.end() && second != cliques.end() && first->second == second->second
             ? Path::kClique
             : Path::kNetwork;
}

std::map<std::string, int> CliqueSizes(const TestHistory& history, const std::set<int>& nodes) {
  std::map<std::string, int> sizes;
  for (const auto& [node, clique] : history.cliques) sizes[clique] += nodes.contains(node) ? 1 : 0;
  return sizes;
}

}  // namespace muster::check
