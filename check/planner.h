// Chooses each round's tests, and says what their results prove. Pure and seeded, so every node
// reaches the same plan by itself.
//
// A pass clears both of its nodes, and a failure convicts nobody by itself: a node is convicted
// only if it never passes and fails with two different cleared nodes. A failed pair whose ends are
// both cleared is a question about the link. Slowness needs one more repeat than failure does, and
// its repeats are thorough.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

namespace muster::check {

enum class Outcome { kPass, kSlow, kFail };

// The lower node first.
using Pair = std::pair<int, int>;

struct Round {
  enum class Kind { kLocal, kPairs, kLinks, kWhole };
  struct Test {
    // Ascending.
    std::vector<int> nodes;
    Outcome outcome = Outcome::kPass;
    // A pair that has passed before. It shows how fast a healthy one is during this round.
    bool control = false;
  };

  Kind kind = Kind::kLocal;
  // No node is in two.
  std::vector<Test> tests = {};
  // It tries again what was slow. Its tests are timed for longer, to outlast any noise.
  bool thorough = false;
};

struct Evidence {
  // Those that are fit to be tested and have not vanished.
  std::set<int> nodes;
  uint64_t seed = 0;
  bool all_pairs = false;
  // For the rounds that pair suspects, and again for those that retest links.
  int rounds_max = 8;
  // Pairs that could not dial each other. That counts as one failure of the link, and of no node.
  std::set<Pair> failed_dials = {};
  std::vector<Round> rounds = {};
};

// It has no tests once there is nothing more to learn.
Round PlanNextRound(const Evidence& evidence);

struct Tally {
  int passes = 0;
  int slows = 0;
  int failures = 0;

  void Add(Outcome outcome);
  int bad() const { return slows + failures; }
};

// What the evidence shows so far.
struct Standing {
  explicit Standing(const Evidence& evidence);

  // The cleared nodes, less one end of each bad link.
  std::vector<int> Group() const;

  std::map<int, Tally> local;
  std::map<Pair, Tally> pairs;

  // Each of the evidence's nodes is in one of these. The maps say whether it was only slow.
  std::map<int, bool> failed_alone;
  std::map<int, bool> convicted;
  std::set<int> cleared;
  std::set<int> unsettled;

  // Links between cleared nodes.
  std::map<Pair, bool> bad_links;
  std::set<Pair> flaky_links;
  std::set<Pair> doubtful_links;
};

}  // namespace muster::check
