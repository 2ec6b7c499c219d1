#include "check/plan/classification.h"

#include <algorithm>

namespace muster::check {
namespace {

// Returns whether there are enough bad results to blame a node or a link.
bool ProvesFault(const Tally& tally) {
  return tally.failures >= kFailuresToBlame || tally.bad() >= kBadResultsToBlame;
}

void CountResults(const TestHistory& history, Classification& classification) {
  for (const Round& round : history.rounds) {
    for (const auto& [nodes, outcome, control, conclusive] : round.tests) {
      if (round.kind == Round::Kind::kSingleNode) {
        Tally& alone = classification.local[nodes[0]];
        alone.Add(outcome);
        if (conclusive) alone.failures = std::max(alone.failures, kFailuresToBlame);
      } else if (round.kind != Round::Kind::kWholeGroup) {
        // A failure with a node that has since been lost or dropped says nothing about its partner.
        const bool both_here = history.nodes.contains(nodes[0]) && history.nodes.contains(nodes[1]);
        if (both_here || outcome == Outcome::kPass)
          classification.pairs[{nodes[0], nodes[1]}].Add(outcome, round.quiet);
      }
    }
  }
}

// Finds the nodes that have passed on `path`. Any other node is faulty if it has enough bad results
// with those, which are confirmed with at least two of them.
void ClassifyOnPath(const TestHistory& history, Path path, Classification& classification) {
  std::set<int>& passed = classification.paths[path].passed;
  const auto is_candidate = [&](int node) {
    return history.nodes.contains(node) && !classification.failed_alone.contains(node);
  };
  for (const auto& [pair, tally] : classification.pairs) {
    if (tally.passes == 0 || history.PathBetween(pair.first, pair.second) != path) continue;
    for (const int node : {pair.first, pair.second}) {
      if (is_candidate(node)) passed.insert(node);
    }
  }
  struct BadResults {
    int partners = 0;
    Tally tally;
  };
  std::map<int, BadResults> bad_results;
  for (const auto& [pair, tally] : classification.pairs) {
    if (history.PathBetween(pair.first, pair.second) != path) continue;
    for (const auto& [node, partner] : {pair, NodePair(pair.second, pair.first)}) {
      if (!is_candidate(node) || passed.contains(node) || !passed.contains(partner)) continue;
      BadResults& against = bad_results[node];
      if (tally.confirmed) ++against.partners;
      against.tally.failures += tally.failures;
      against.tally.slows += tally.slows;
    }
  }
  for (const auto& [node, against] : bad_results) {
    if (against.partners >= 2 && ProvesFault(against.tally))
      classification.failed_in_pairs[node] = against.tally.failures == 0;
  }
}

void ClassifyNodes(const TestHistory& history, Classification& classification) {
  for (const auto& [node, alone] : classification.local) {
    if (history.nodes.contains(node) && alone.passes == 0 && ProvesFault(alone))
      classification.failed_alone[node] = alone.failures == 0;
  }
  for (const Path path : {Path::kClique, Path::kNetwork})
    ClassifyOnPath(history, path, classification);

  std::set<int> remaining = history.nodes;
  const auto is_out = [&classification](int node) {
    return classification.failed_alone.contains(node) ||
           classification.failed_in_pairs.contains(node);
  };
  std::erase_if(remaining, is_out);
  for (auto& [path, on_path] : classification.paths) std::erase_if(on_path.passed, is_out);
  const std::map<std::string, int> sizes = CliqueSizes(history, remaining);
  for (const int node : remaining) {
    const int clique_size = history.cliques.contains(node) ? sizes.at(history.cliques.at(node)) : 1;
    bool has_passed = false;
    bool is_decided = true;
    for (auto& [path, on_path] : classification.paths) {
      const bool has_partner =
          path == Path::kClique ? clique_size > 1 : clique_size < std::ssize(remaining);
      if (on_path.passed.contains(node)) {
        has_passed = true;
      } else if (has_partner) {
        on_path.undecided.insert(node);
        is_decided = false;
      }
    }
    (has_passed && is_decided ? classification.healthy : classification.undecided).insert(node);
  }
}

void ClassifyLinks(const TestHistory& history, Classification& classification) {
  std::map<NodePair, Tally> links = classification.pairs;
  for (const NodePair& pair : history.failed_dials) links[pair].Add(Outcome::kFail);
  for (const auto& [pair, tally] : links) {
    if (!classification.healthy.contains(pair.first) ||
        !classification.healthy.contains(pair.second))
      continue;
    if (tally.passes > 0) {
      if (tally.failures > 0) classification.flaky_links.insert(pair);
    } else if (tally.confirmed && ProvesFault(tally)) {
      classification.bad_links[pair] = tally.failures == 0;
    } else {
      classification.undecided_links.insert(pair);
    }
  }
}

}  // namespace

void Tally::Add(Outcome outcome, bool quiet) {
  if (outcome == Outcome::kFail || (outcome == Outcome::kSlow && quiet)) confirmed = true;
  ++(outcome == Outcome::kPass ? passes : outcome == Outcome::kSlow ? slows : failures);
}

Classification::Classification(const TestHistory& history) {
  CountResults(history, *this);
  ClassifyNodes(history, *this);
  ClassifyLinks(history, *this);
}

std::vector<int> Classification::FinalGroup() const {
  std::map<int, int> bad_ends;
  for (const auto& [pair, slow] : bad_links) {
    ++bad_ends[pair.first];
    ++bad_ends[pair.second];
  }
  std::set<int> group = healthy;
  for (const auto& [pair, slow] : bad_links) {
    if (!group.contains(pair.first) || !group.contains(pair.second)) continue;
    group.erase(bad_ends[pair.first] > bad_ends[pair.second] ? pair.first : pair.second);
  }
  return {group.begin(), group.end()};
}

}  // namespace muster::check
