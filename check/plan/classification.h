// Classifies nodes and links as healthy, faulty or undecided, from the tests that have run so far.
//
// A pair that passes shows both of its nodes to be healthy. A pair that fails blames neither by
// itself: a node is faulty only if it never passes, and fails with two different nodes that have
// passed. If a pair fails although both of its nodes are healthy, the link between them is in
// doubt. Slowness needs one more repeat than failure does, and a pair counts as slow only once a
// quiet round has confirmed it.
//
// A pass over NVLink says nothing about a node's network adapters, nor the reverse, so these rules
// apply to each Path separately.
//
// A Classification is a plain value that keeps no reference to the history, so any thread may make
// one.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "check/plan/test_history.h"

namespace muster::check {

// A node or a link that never passes is blamed after this many failures, or after this many results
// that are either slow or failed.
inline constexpr int kFailuresToBlame = 2;
inline constexpr int kBadResultsToBlame = 3;

// Counts the outcomes of some tests.
struct Tally {
  int passes = 0;
  int slows = 0;
  int failures = 0;
  // Whether one of the tests failed, or was slow in a quiet round. A busy network or host could
  // explain any other slow result.
  bool confirmed = false;

  void Add(Outcome outcome, bool quiet = false);
  int bad() const { return slows + failures; }
};

struct Classification {
  explicit Classification(const TestHistory& history);

  // Returns the nodes that can be used together, in ascending order: the healthy ones, without one
  // end of each bad link. The end with more bad links is the one left out.
  std::vector<int> FinalGroup() const;

  // The outcomes of each node's single-node tests, and of each pair's tests.
  std::map<int, Tally> local;
  std::map<NodePair, Tally> pairs;

  // Each of the history's nodes is in one of these four. In the maps, the value is true if the node
  // was only slow, and never failed.
  std::map<int, bool> failed_alone;
  std::map<int, bool> failed_in_pairs;
  std::set<int> healthy;
  std::set<int> undecided;

  // The nodes that have passed on one path, and those that still have to. A node is healthy once it
  // has passed on every path on which it has a possible partner.
  struct OnPath {
    std::set<int> passed;
    std::set<int> undecided;
  };
  std::map<Path, OnPath> paths = {{Path::kClique, {}}, {Path::kNetwork, {}}};

  // Links between healthy nodes. A bad link never passed, and its value is true if it was only
  // slow. A flaky link both failed and passed. An undecided link has not passed, and needs another
  // test.
  std::map<NodePair, bool> bad_links;
  std::set<NodePair> flaky_links;
  std::set<NodePair> undecided_links;
};

}  // namespace muster::check
