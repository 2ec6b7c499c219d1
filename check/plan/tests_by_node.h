// Finds the tests and the failed dials in which some nodes took part, without going through all the
// others. The results must outlive the index and must not change. Only the thread that runs the
// check uses it.
#pragma once

#include <map>
#include <vector>

#include "check/plan/test_results.h"

namespace muster::check {

class TestsByNode {
 public:
  struct Entry {
    Round::Kind kind;
    const Round::Test* test;
    const TestRecord* record;
  };
  using DialFailure = std::pair<const NodePair, v1::Problem>;

  explicit TestsByNode(const TestResults& results);

  // These return the entries that involve any of `nodes`, in the order that the results have.
  std::vector<Entry> TestsOf(const std::vector<int>& nodes) const;
  std::vector<const DialFailure*> DialFailuresOf(const std::vector<int>& nodes) const;

 private:
  // For each node, its indices in one of the lists below.
  using Indices = std::map<int, std::vector<size_t>>;

  std::vector<Entry> tests_;
  std::vector<const DialFailure*> dial_failures_;
  Indices tests_by_node_;
  Indices dial_failures_by_node_;
};

}  // namespace muster::check
