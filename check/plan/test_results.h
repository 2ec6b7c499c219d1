// Collects the results of all of a check's tests, and decides which tests were slow. It holds the
// TestHistory that the planner reads, and the details that the findings quote. It does no I/O.
//
// JudgeNodes() owns one TestResults, and only the thread that runs the check uses it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/plan/test_history.h"
#include "check/plan/test_record.h"

namespace muster::check {

class TestResults {
 public:
  // `report` must already list its nodes. It and `options` must outlive this object.
  TestResults(const Report& report, TestHistory history, const Options& options);

  // Records that node `from` could not connect to node `to`.
  void AddDialFailure(int from, int to, const v1::Problem& problem);
  // Adds a finished round, with one record for each of its tests. It then sets the outcome of every
  // test so far, because new measurements can show that an earlier test was slow.
  void AddRound(Round round, std::vector<TestRecord> records);
  // Excludes `node` from further tests.
  void Drop(int node) { history_.nodes.erase(node); }

  // Calls `visit(Round::Kind, const Round::Test&, const TestRecord&)` for each test, in order.
  template <typename Visit>
  void ForEachTest(Visit visit) const {
    for (size_t r = 0; r < history_.rounds.size(); ++r) {
      const Round& round = history_.rounds[r];
      for (size_t t = 0; t < round.tests.size(); ++t)
        visit(round.kind, round.tests[t], records_[r][t]);
    }
  }

  const TestHistory& history() const { return history_; }
  const std::multimap<NodePair, v1::Problem>& dial_failures() const { return dial_failures_; }

 private:
  // What other tests of the same speed class reach.
  struct Baseline {
    // The bus bandwidth of a healthy test.
    double usual = 0;
    // A test that reaches less than this fraction of `usual` is slow.
    double slow_share = 0;
  };

  // Returns the baselines, keyed by SpeedClassOf().
  std::map<std::string, Baseline> ComputeBaselines() const;
  // Returns the share of its usual speed that the round's control reached, which is at most 1. It
  // returns 1 if the round has no control.
  double ControlRatio(size_t round, std::map<std::string, Baseline>& baselines) const;
  // Returns a key that is equal for tests that should be equally fast.
  std::string SpeedClassOf(const Round::Test& test) const;
  // Compares a test's speed with --min-busbw, or else with its rated bandwidth, and sets
  // `speed_judged` and `slow_reason` in `record`.
  void EvaluateSpeed(Round::Kind kind, const Round::Test& test, TestRecord& record) const;

  const Report& report_;
  const Options& options_;
  // For each node, a description of the hardware that determines its speed.
  std::vector<std::string> hardware_;
  TestHistory history_;
  // Indexed by round, and then by test.
  std::vector<std::vector<TestRecord>> records_;
  std::multimap<NodePair, v1::Problem> dial_failures_;
};

}  // namespace muster::check
