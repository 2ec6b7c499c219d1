// Everything that the tests have shown: the planner's evidence, and the details behind it. Pure.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/planner.h"

namespace muster::check {

struct TestRecord {
  // The most telling failures. Empty for a pass.
  std::vector<std::string> failures;
  std::string hint;
  // By node: the GPUs whose workers failed of their own accord.
  std::map<int, std::vector<uint32_t>> failed_gpus;
  // The first failure without its rank or figures, by which tests that fail alike can be told.
  std::string cause;
  bool software_fault = false;
  bool wrong_data = false;
  // Those that every rank finished.
  std::vector<Phase> phases;
  // Its `busbw` is zero if it never finished.
  Phase all_reduce;
  // That of the node whose links are rated lowest. Zero if any node has no rating.
  double rated_busbw = 0;
  // Whether its speed was held against the rating or --min-busbw.
  bool speed_judged = false;
  // For a slow test, what it was held against.
  std::string yardstick;
  std::vector<std::string> warnings;
};

// `results` is by node.
TestRecord RecordTest(const Report& report, const std::vector<int>& nodes,
                      const std::map<int, NodeResult>& results);

class Dossier {
 public:
  Dossier(const Report& report, Evidence evidence, const Options& options);

  void AddDialFailure(int from, int to, const v1::Problem& problem);
  // There is a record for each of the round's tests. Earlier tests may turn out to have been slow.
  void AddRound(Round round, std::vector<TestRecord> records);
  void Drop(int node) { evidence_.nodes.erase(node); }

  // Calls `visit(Round::Kind, const Round::Test&, const TestRecord&)` for each test, in order.
  template <typename Visit>
  void ForEachTest(Visit visit) const {
    for (size_t r = 0; r < evidence_.rounds.size(); ++r) {
      const Round& round = evidence_.rounds[r];
      for (size_t t = 0; t < round.tests.size(); ++t)
        visit(round.kind, round.tests[t], records_[r][t]);
    }
  }

  const Evidence& evidence() const { return evidence_; }
  const std::multimap<Pair, v1::Problem>& dial_failures() const { return dial_failures_; }

 private:
  struct Yardstick {
    // The bandwidth of a healthy test, and the share of it under which one is slow.
    double usual = 0;
    double slow_share = 0;
  };

  // By KindOf().
  std::map<std::string, Yardstick> Yardsticks() const;
  // Equal for tests that should be equally fast.
  std::string KindOf(const Round::Test& test) const;
  // Holds a test against --min-busbw, or else against its links' rating.
  void JudgeSpeed(Round::Kind kind, const Round::Test& test, TestRecord& record) const;

  const Report& report_;
  const Options& options_;
  // By node: what it has that sets its speed.
  std::vector<std::string> equipment_;
  Evidence evidence_;
  // By round and test.
  std::vector<std::vector<TestRecord>> records_;
  std::multimap<Pair, v1::Problem> dial_failures_;
};

}  // namespace muster::check
