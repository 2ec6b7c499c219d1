// Everything that the tests have shown: the planner's evidence, and the details behind it. Pure.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/check.pb.h"
#include "check/planner.h"

namespace muster::check {

struct TestRecord {
  // The most telling failures. Empty for a pass.
  std::vector<std::string> failures;
  std::string hint;
  // By node: the GPUs whose workers failed of their own accord.
  std::map<int, std::vector<uint32_t>> failed_gpus;
  // Those that every rank finished.
  std::vector<Phase> phases;
  // All-reduce's, or zero. For a slow test, also what it was held against.
  double busbw = 0;
  std::string yardstick;
  std::vector<std::string> warnings;
};

// `results` is by node.
TestRecord RecordTest(const Report& report, const std::vector<int>& nodes,
                      const std::map<int, NodeResult>& results);

class Dossier {
 public:
  Dossier(const Report& report, Evidence evidence, std::optional<double> busbw_min);

  void AddDialFailure(int from, int to, const v1::Problem& problem);
  // There is a record for each of the round's tests. Earlier tests may turn out to have been slow.
  void AddRound(Round round, std::vector<TestRecord> records);
  void Drop(int node) { evidence_.nodes.erase(node); }

  const Evidence& evidence() const { return evidence_; }
  // By round and test.
  const std::vector<std::vector<TestRecord>>& records() const { return records_; }
  const std::multimap<Pair, v1::Problem>& dial_failures() const { return dial_failures_; }

 private:
  struct Yardstick {
    // The bandwidth of a healthy test, and the share of it under which one is slow.
    double usual = 0;
    double slow_share = 0;
  };

  // By a test's number of ranks.
  std::map<uint32_t, Yardstick> Yardsticks(bool local) const;
  uint32_t CountRanks(const Round::Test& test) const;

  const Report& report_;
  const std::optional<double> busbw_min_;
  Evidence evidence_;
  std::vector<std::vector<TestRecord>> records_;
  std::multimap<Pair, v1::Problem> dial_failures_;
};

}  // namespace muster::check
