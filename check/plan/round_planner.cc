#include "check/plan/round_planner.h"

#include <algorithm>
#include <list>
#include <optional>
#include <random>

#include "check/plan/classification.h"

namespace muster::check {
namespace {

constexpr int kWholeRoundsMax = 4;

NodePair PairOf(int a, int b) { return std::minmax(a, b); }

// Returns whether the node or link has been slow, and one more slow result would make enough to
// blame it.
bool NearlyTooSlow(const Tally& tally) {
  return tally.slows > 0 && tally.bad() >= kBadResultsToBlame - 1;
}

// Counts the past rounds of `kind` that had more than `tests` tests, not counting a control. If
// `path` is given, only the rounds whose first test took that path count.
int CountRounds(const TestHistory& history, Round::Kind kind, size_t tests = 0,
                std::optional<Path> path = std::nullopt) {
  return static_cast<int>(
      std::count_if(history.rounds.begin(), history.rounds.end(), [&](const Round& round) {
        const std::vector<int>& first = round.tests[0].nodes;
        return round.kind == kind && round.CountTests() > tests &&
               (!path || history.PathBetween(first.front(), first.back()) == *path);
      }));
}

// Returns `nodes` in an order that `seed` decides. std::shuffle is not used, because its result
// differs between standard libraries and all nodes must agree.
std::vector<int> Shuffled(const std::set<int>& nodes, uint64_t seed) {
  std::vector<int> order(nodes.begin(), nodes.end());
  std::mt19937_64 random(seed);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random() % i]);
  return order;
}

// Lists the nodes that another can be paired with on one path. It forgets a node once that is busy,
// so pairing all the nodes takes linear time.
class FreePartners {
 public:
  // `history` and `busy` must outlive this.
  FreePartners(const TestHistory& history, const std::set<int>& busy, Path path,
               const std::vector<int>& nodes)
      : history_(history), busy_(busy), path_(path) {
    for (const int node : nodes) ListFor(node).push_back(node);
  }

  // Calls `is_done` with each free node that `node` reaches over the path, in the order given,
  // until it returns true.
  template <typename IsDone>
  void Visit(int node, IsDone is_done) {
    if (without_partners_.contains(CliqueOf(node))) return;
    std::list<int>& partners = ListFor(node);
    bool has_partner = false;
    for (auto it = partners.begin(); it != partners.end();) {
      if (busy_.contains(*it)) {
        it = partners.erase(it);
        continue;
      }
      const int partner = *it++;
      if (history_.PathBetween(node, partner) != path_) continue;
      has_partner = true;
      if (is_done(partner)) return;
    }
    if (!has_partner) without_partners_.insert(CliqueOf(node));
  }

 private:
  std::string_view CliqueOf(int node) const {
    const auto found = history_.cliques.find(node);
    return found == history_.cliques.end() ? std::string_view() : found->second;
  }
  std::list<int>& ListFor(int node) {
    return lists_[path_ == Path::kClique ? CliqueOf(node) : std::string_view()];
  }

  const TestHistory& history_;
  const std::set<int>& busy_;
  const Path path_;
  std::map<std::string_view, std::list<int>> lists_;
  // The cliques whose nodes have no free partner left.
  std::set<std::string_view> without_partners_;
};

// Plans one round. Next() tries each kind of round in turn, until one has tests to run.
class Planner {
 public:
  explicit Planner(const TestHistory& history) : history_(history), classification_(history) {}

  Round Next() {
    AddLateControl();
    if (round_.tests.empty()) TestAlone();
    if (round_.tests.empty()) CoverAllPairs();
    if (!round_.tests.empty()) return round_;
    PairSuspects(Path::kClique);
    if (round_.tests.empty()) PairSuspects(Path::kNetwork);
    if (round_.tests.empty()) RetestLinks();
    round_.thorough = RepeatsSlowness();
    round_.quiet = round_.thorough && round_.tests.size() <= QuietRoundTestsMax();
    if (round_.quiet) AddControl();
    if (round_.tests.empty()) TestWhole();
    return round_;
  }

 private:
  // Returns the most tests that a "quiet" round may have. Tests that run at once can slow each
  // other, so a test that could get a node or link blamed for slowness runs in a quiet round. Quiet
  // rounds come to an end by themselves, and do not count towards `rounds_max`.
  size_t QuietRoundTestsMax() const { return std::max<size_t>(2, history_.nodes.size() / 128); }

  Tally TallyOf(int a, int b) const {
    const auto it = classification_.pairs.find(PairOf(a, b));
    return it == classification_.pairs.end() ? Tally() : it->second;
  }

  int TimesTested(int a, int b) const {
    const Tally tally = TallyOf(a, b);
    return tally.passes + tally.bad();
  }

  // Adds a test of `a` and `b` to the round, and returns true, unless either is already in a test.
  bool Schedule(int a, int b) {
    if (a == b || busy_.contains(a) || busy_.contains(b)) return false;
    busy_.insert({a, b});
    round_.tests.push_back({{std::min(a, b), std::max(a, b)}});
    return true;
  }

  // Pairs `node` with the first of `partners` that it has been tested with exactly `times` times.
  void ScheduleWith(int node, FreePartners& partners, int times) {
    if (busy_.contains(node)) return;
    partners.Visit(node, [&](int partner) {
      return TimesTested(node, partner) == times && Schedule(node, partner);
    });
  }

  // Pairs `node` with the one of `partners` that it has been tested with least. It passes over
  // those with which it has a confirmed bad result.
  void ScheduleWithUnconfirmed(int node, FreePartners& partners) {
    std::optional<int> least;
    partners.Visit(node, [&](int partner) {
      if (TallyOf(node, partner).confirmed) return false;
      if (!least || TimesTested(node, partner) < TimesTested(node, *least)) least = partner;
      return TimesTested(node, partner) == 0;
    });
    if (least) Schedule(node, *least);
  }

  void TestAlone() {
    round_.kind = Round::Kind::kSingleNode;
    for (const int node : classification_.undecided) {
      const auto tally = classification_.local.find(node);
      if (tally == classification_.local.end() || tally->second.passes == 0)
        round_.tests.push_back({{node}});
    }
  }

  // Schedules the next round of a round-robin tournament among the nodes that passed alone, by the
  // circle method.
  void CoverAllPairs() {
    if (!history_.all_pairs) return;
    round_.kind = Round::Kind::kPairs;
    std::vector<int> circle;
    for (const auto& [node, tally] : classification_.local) {
      if (tally.passes > 0) circle.push_back(node);
    }
    if (circle.size() % 2 == 1) circle.push_back(-1);
    for (size_t turn = 1; turn < circle.size() && round_.tests.empty(); ++turn) {
      for (size_t i = 0; i < circle.size() / 2; ++i) {
        const int a = circle[i];
        const int b = circle[circle.size() - 1 - i];
        if (history_.nodes.contains(a) && history_.nodes.contains(b) && TimesTested(a, b) == 0)
          Schedule(a, b);
      }
      std::rotate(circle.begin() + 1, circle.begin() + 2, circle.end());
    }
  }

  // Returns how many rounds it takes to test every pair once, or zero if that is not required.
  int AllPairsRounds() const {
    return history_.all_pairs ? static_cast<int>(classification_.local.size()) : 0;
  }

  // Returns how many extra rounds it may take to give every node a first test on `path`.
  int CoveringRounds(Path path) const {
    int rounds = AllPairsRounds();
    // The nodes of a large clique have to take turns with the few that are outside it.
    for (const auto& [clique, size] : CliqueSizes(history_, history_.nodes)) {
      const int outside = static_cast<int>(history_.nodes.size()) - size;
      if (path == Path::kNetwork && outside > 0) rounds += size / outside;
    }
    return rounds;
  }

  // Pairs each node that has not yet passed on `path` with one that has, if possible, and otherwise
  // with another suspect.
  void PairSuspects(Path path) {
    round_.kind = Round::Kind::kPairs;
    const int done = CountRounds(history_, Round::Kind::kPairs);
    if (CountRounds(history_, Round::Kind::kPairs, QuietRoundTestsMax(), path) >=
        history_.rounds_max + CoveringRounds(path))
      return;
    const uint64_t seed = history_.seed + static_cast<uint64_t>(done);
    std::vector<int> suspects = Shuffled(classification_.paths.at(path).undecided, seed);
    const std::vector<int> healthy = Shuffled(classification_.paths.at(path).passed, seed);
    std::map<int, Tally> records;
    for (const auto& [pair, tally] : classification_.pairs) {
      if (history_.PathBetween(pair.first, pair.second) != path) continue;
      for (const int node : {pair.first, pair.second}) {
        records[node].failures += tally.failures;
        records[node].slows += tally.slows;
      }
    }
    std::stable_sort(suspects.begin(), suspects.end(),
                     [&](int a, int b) { return records[a].bad() < records[b].bad(); });

    // Nodes that one more slow result would blame wait for a quiet round.
    std::vector<int> urgent = suspects;
    if (!healthy.empty())
      std::erase_if(urgent, [&](int node) { return NearlyTooSlow(records[node]); });
    FreePartners free_healthy(history_, busy_, path, healthy);
    FreePartners free_urgent(history_, busy_, path, urgent);
    FreePartners free_suspects(history_, busy_, path, suspects);
    for (const int node : urgent) ScheduleWith(node, free_healthy, 0);
    for (const int node : urgent) ScheduleWith(node, free_urgent, 0);
    for (const int node : round_.tests.empty() ? suspects : std::vector<int>()) {
      if (round_.tests.size() < QuietRoundTestsMax()) ScheduleWithUnconfirmed(node, free_healthy);
    }
    // With no new pair left, a repeat can still confirm slowness or show a failure to be flaky.
    for (const int node : round_.tests.empty() ? suspects : std::vector<int>()) {
      ScheduleWith(node, free_healthy, 1);
      if (suspects.size() == 2) ScheduleWith(node, free_suspects, 1);
    }
  }

  void RetestLinks() {
    round_.kind = Round::Kind::kLinkRetests;
    if (CountRounds(history_, Round::Kind::kLinkRetests, QuietRoundTestsMax()) >=
        history_.rounds_max + AllPairsRounds())
      return;
    for (const bool quiet : {false, true}) {
      for (const NodePair& link : classification_.undecided_links) {
        const bool last = NearlyTooSlow(TallyOf(link.first, link.second));
        if (quiet ? round_.tests.size() < QuietRoundTestsMax() : !last)
          Schedule(link.first, link.second);
      }
      if (!round_.tests.empty()) return;
    }
    // If the whole group did not pass, the bad link may be between two neighbours in its ring.
    for (const Round& round : history_.rounds) {
      if (round.kind != Round::Kind::kWholeGroup || round.tests[0].outcome == Outcome::kPass)
        continue;
      const std::vector<int>& ring = round.tests[0].nodes;
      for (size_t i = 0; i < ring.size(); ++i) {
        const int a = ring[i];
        const int b = ring[(i + 1) % ring.size()];
        if (classification_.healthy.contains(a) && classification_.healthy.contains(b) &&
            TimesTested(a, b) == 0)
          Schedule(a, b);
      }
    }
  }

  // Returns whether the round includes a node that has been in a slow pair.
  bool RepeatsSlowness() const {
    return std::any_of(
        classification_.pairs.begin(), classification_.pairs.end(), [this](const auto& entry) {
          const auto& [pair, tally] = entry;
          return tally.slows > 0 && (busy_.contains(pair.first) || busy_.contains(pair.second));
        });
  }

  // Adds a healthy pair to a quiet round, as a control. Something else may be slowing every test
  // now, which the speeds of the first round would not show.
  void AddControl() {
    for (const auto& [pair, tally] : classification_.pairs) {
      if (tally.passes > 0 && tally.bad() == 0 && classification_.healthy.contains(pair.first) &&
          classification_.healthy.contains(pair.second) && Schedule(pair.first, pair.second)) {
        round_.tests.back().control = true;
        return;
      }
    }
  }

  // Gives the control a round of its own, if the last round was quiet, left no healthy pair free,
  // and had a slow test.
  void AddLateControl() {
    if (history_.rounds.empty()) return;
    const Round& last = history_.rounds.back();
    const auto is_slow = [](const Round::Test& test) { return test.outcome == Outcome::kSlow; };
    if (!last.quiet || last.tests.back().control || std::ranges::none_of(last.tests, is_slow))
      return;
    AddControl();
    if (round_.tests.empty()) return;
    round_.kind = last.kind;
    round_.thorough = true;
  }

  void TestWhole() {
    round_.kind = Round::Kind::kWholeGroup;
    const std::vector<int> group = classification_.FinalGroup();
    if (group.size() < 2 || CountRounds(history_, Round::Kind::kWholeGroup) >= kWholeRoundsMax)
      return;
    Tally tally;
    for (const Round& round : history_.rounds) {
      if (round.kind == Round::Kind::kWholeGroup && round.tests[0].nodes == group)
        tally.Add(round.tests[0].outcome);
    }
    if (tally.passes == 0 && tally.bad() < kFailuresToBlame) round_.tests.push_back({group});
  }

  const TestHistory& history_;
  const Classification classification_;
  Round round_;
  // The nodes that are already in one of the round's tests.
  std::set<int> busy_;
};

}  // namespace

Round PlanNextRound(const TestHistory& history) { return Planner(history).Next(); }

}  // namespace muster::check
