// Merges what all the workers of one test reported into one record. A TestRecord is a plain value,
// and the function is pure, so any thread may call it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "check/common/check.pb.h"

namespace muster::check {

struct TestRecord {
  // The failures that say most about the cause, one line each. Empty unless the test failed.
  std::vector<std::string> failures;
  std::string hint;
  // For each node, the GPUs whose workers had an error of their own, rather than a timeout or a
  // failed peer.
  std::map<int, std::vector<uint32_t>> failed_gpus;
  // The first failure, without its host or any digits. Tests that failed in the same way have equal
  // values here. It is only compared with others, and never searched for particular words.
  std::string cause;
  bool software_fault = false;
  bool wrong_data = false;
  // The phases that every rank finished.
  std::vector<Phase> phases;
  // The timed all-reduce. Its `busbw` is zero if it never finished.
  Phase all_reduce;
  // The lowest rated bandwidth among the test's nodes. Zero if any node has no rating.
  double rated_busbw = 0;
  // Whether the test's speed was compared with its rated bandwidth or with --min-busbw.
  bool speed_judged = false;
  // For a slow test, what it fell short of, such as "others reach 45.00 GB/s". Otherwise empty.
  std::string slow_reason;
  // Whether it would have been slow, had its round's control not slowed down too.
  bool excused = false;
  std::vector<std::string> warnings;
};

// Returns the record of the test that `nodes` ran. `results` is keyed by node rank. `speed_judged`,
// `slow_reason` and `excused` are left for TestResults::AddRound() to set.
TestRecord RecordTest(const Report& report, const std::vector<int>& nodes,
                      const std::map<int, NodeResult>& results);

}  // namespace muster::check
