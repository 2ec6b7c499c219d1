// The rounds of tests that have run so far, with their outcomes. This is the input to planning the
// next round and to classifying nodes. Nodes are given by node rank.
//
// These are plain values. TestResults owns a check's history, and only the thread that runs the
// check uses it.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace muster::check {

enum class Outcome { kPass, kSlow, kFail };

// How traffic travels between two nodes. A clique is a set of nodes that NVLink joins. Two nodes of
// one clique do not use their network adapters, and any other two nodes use nothing else.
enum class Path { kClique, kNetwork };

// Two node ranks, the lower one first.
using NodePair = std::pair<int, int>;

// A set of tests that run at the same time.
struct Round {
  enum class Kind {
    kSingleNode,   // Each test runs among one node's own workers.
    kPairs,        // Each test runs on two nodes, to find faulty nodes.
    kLinkRetests,  // Each test runs on two healthy nodes whose link is in doubt.
    kWholeGroup,   // One test runs on all the nodes that can be used together.
  };
  struct Test {
    // The nodes that take part, in ascending order.
    std::vector<int> nodes;
    Outcome outcome = Outcome::kPass;
    // Whether this is a pair that has passed before, and is included to show how fast a healthy
    // pair is during this round. A control is always the round's last test. If it is the only test,
    // it is the control of the round before, which left no such pair free.
    bool control = false;
    // Whether it failed in a way that no repeat could excuse, such as with wrong data.
    bool conclusive = false;
  };

  // Returns the number of tests, not counting a control.
  size_t CountTests() const { return tests.size() - (tests.back().control ? 1 : 0); }

  Kind kind = Kind::kSingleNode;
  // No node is in more than one of these.
  std::vector<Test> tests = {};
  // Whether the round repeats tests that were slow. Its tests are then timed for longer, so that
  // brief noise does not decide them.
  bool thorough = false;
  // Whether it is a thorough round of so few tests that they do not slow each other. Such a round
  // has a control if any pair has passed, so only its results confirm that a pair is slow.
  bool quiet = false;
};

inline bool IsPairRound(Round::Kind kind) {
  return kind == Round::Kind::kPairs || kind == Round::Kind::kLinkRetests;
}

struct TestHistory {
  // Returns the path that a test of nodes `a` and `b` takes.
  Path PathBetween(int a, int b) const;

  // The nodes that are eligible for testing and have not been lost.
  std::set<int> nodes;
  // Decides the pairings. It is the same on every node.
  uint64_t seed = 0;
  // Whether every pair of nodes must be tested.
  bool all_pairs = false;
  // The limit on the rounds that pair suspects, and separately on those that retest links.
  int rounds_max = 8;
  // The pairs that could not connect to each other. That counts as one failure of their link, and
  // does not count against either node.
  std::set<NodePair> failed_dials = {};
  std::vector<Round> rounds = {};
  // The NVLink clique of each node that has one.
  std::map<int, std::string> cliques = {};
};

// Returns how many of `nodes` are in each of the history's cliques.
std::map<std::string, int> CliqueSizes(const TestHistory& history, const std::set<int>& nodes);

}  // namespace muster::check
