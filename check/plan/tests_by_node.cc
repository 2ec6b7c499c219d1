#include "check/plan/tests_by_node.h"

#include <set>

namespace muster::check {
namespace {

template <typename Item>
std::vector<Item> SelectByNode(const std::vector<Item>& items,
                               const std::map<int, std::vector<size_t>>& indices,
                               const std::vector<int>& nodes) {
  std::set<size_t> chosen;
  for (const int node : nodes) {
    if (const auto found = indices.find(node); found != indices.end())
      chosen.insert(found->second.begin(), found->second.end());
  }
  std::vector<Item> selected;
  selected.reserve(chosen.size());
  for (const size_t index : chosen) selected.push_back(items[index]);
  return selected;
}

}  // namespace

TestsByNode::TestsByNode(const TestResults& results) {
  results.ForEachTest([this](Round::Kind kind, const Round::Test& test, const TestRecord& record) {
    for (const int node : test.nodes) tests_by_node_[node].push_back(tests_.size());
    tests_.push_back({kind, &test, &record});
  });
  for (const DialFailure& failure : results.dial_failures()) {
    for (const int node : {failure.first.first, failure.first.second})
      dial_failures_by_node_[node].push_back(dial_failures_.size());
    dial_failures_.push_back(&failure);
  }
}

std::vector<TestsByNode::Entry> TestsByNode::TestsOf(const std::vector<int>& nodes) const {
  return SelectByNode(tests_, tests_by_node_, nodes);
}

std::vector<const TestsByNode::DialFailure*> TestsByNode::DialFailuresOf(
    const std::vector<int>& nodes) const {
  return SelectByNode(dial_failures_, dial_failures_by_node_, nodes);
}

}  // namespace muster::check
