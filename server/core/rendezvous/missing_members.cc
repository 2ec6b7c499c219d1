#include "server/core/rendezvous/missing_members.h"

#include <deque>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/text.h"
#include "proto/describe.h"
#include "server/core/sessions/conflicts.h"

namespace muster::core {
namespace {

struct Turnout {
  uint32_t width = 0;
  RankSet claimed;
  bool all_claim = true;
  std::vector<std::string> hosts;
  // Short host names, in lowercase, and addresses of everyone who came.
  std::set<std::string> names;
  // The first list of expected hosts that anyone gave.
  const google::protobuf::RepeatedPtrField<std::string>* listed = nullptr;

  void AddNames(const v1::Process& process) {
    names.insert(absl::AsciiStrToLower(ShortHostName(process.host())));
    names.insert(process.addresses().begin(), process.addresses().end());
  }
  bool Came(const v1::Process& process) const {
    return names.contains(absl::AsciiStrToLower(ShortHostName(process.host())));
  }
};

// A host at which positions are expected, if it is known which.
struct Expectation {
  v1::Process process;
  RankSet positions;
};

Turnout CountTurnout(const std::map<uint64_t, Joiner>& joiners) {
  Turnout turnout;
  for (const auto& [id, joiner] : joiners) {
    const v1::Process& process = joiner.call.session()->process();
    turnout.width += joiner.width();
    turnout.claimed.Add(joiner.positions());
    turnout.all_claim = turnout.all_claim && joiner.request.has_position();
    turnout.hosts.push_back(process.host());
    turnout.AddNames(process);
    if (turnout.listed == nullptr && !joiner.request.hosts().empty()) {
      turnout.listed = &joiner.request.hosts();
    }
  }
  return turnout;
}

std::deque<Expectation> Expect(const v1::World& world, const Turnout& turnout,
                               const Attempt* previous) {
  std::deque<Expectation> expected;
  const auto expect = [&expected](const std::string& host, RankSet positions) {
    expected.push_back({{}, std::move(positions)});
    expected.back().process.set_host(host);
  };
  if (turnout.listed != nullptr) {
    const bool one_each = static_cast<uint32_t>(turnout.listed->size()) == world.max();
    for (uint32_t position = 0; const std::string& host : *turnout.listed) {
      expect(host, one_each ? RankSet::Of(position++) : RankSet());
    }
  } else if (previous != nullptr && SameSize(previous->spec().world, world)) {
    for (const auto& [rank, member] : previous->members()) {
      expect(member.session->process().host(), world.unit() == v1::World::NODES
                                                   ? RankSet::Of(member.placement.node_rank)
                                                   : member.ranks());
    }
  }
  return expected;
}

void AddMissing(v1::Problem& problem, const v1::World& world, Turnout& turnout,
                const std::map<uint64_t, Departure>& departures, const Attempt* previous) {
  RankSet unseen;
  if (turnout.all_claim) unseen = RankSet::Span(0, world.max()).Minus(turnout.claimed);
  RankSummary rank_summary;
  // Newest first, so that a place that was given up twice is named once.
  for (auto it = departures.rbegin(); it != departures.rend(); ++it) {
    const Departure& departure = it->second;
    const RankSet vacant = departure.positions.Intersection(unseen);
    if (vacant.empty() && turnout.Came(departure.process) &&
        (turnout.all_claim || world.unit() == v1::World::NODES)) {
      continue;  // Its place has been taken since.
    }
    rank_summary.Add({vacant, v1::WITHDRAWN, &departure.process, "", departure.time});
    unseen.Remove(vacant);
    turnout.AddNames(departure.process);
  }

  const std::deque<Expectation> expected = Expect(world, turnout, previous);
  RankSummary hosts_alone;
  for (const Expectation& expectation : expected) {
    if (turnout.all_claim && !expectation.positions.empty()) {
      if (expectation.positions.Intersects(unseen)) {
        rank_summary.Add(
            {expectation.positions.Intersection(unseen), v1::NOT_SEEN, &expectation.process});
      }
    } else if (!turnout.Came(expectation.process)) {
      hosts_alone.Add({{}, v1::NOT_SEEN, &expectation.process});
    }
  }
  rank_summary.Add({unseen});
  rank_summary.AppendTo(problem, PositionNoun(world));
  const int notes_before = problem.notes_size();
  hosts_alone.AppendTo(problem);
  if (problem.notes_size() > notes_before && turnout.listed == nullptr) {
    *problem.mutable_notes(notes_before) += " (going by the job's last attempt)";
  }
}

}  // namespace

v1::Problem DescribeMissingMembers(const std::string& job, const std::string& verb,
                                   const std::map<uint64_t, Joiner>& joiners,
                                   const std::map<uint64_t, Departure>& departures,
                                   const Attempt* previous) {
  const v1::World& world = joiners.begin()->second.request.world();
  Turnout turnout = CountTurnout(joiners);
  v1::Problem problem;
  const uint32_t expected = std::clamp(turnout.width, StatedMax(world), world.max());
  problem.set_expected(expected);
  problem.set_arrived(turnout.width);
  problem.set_message(absl::StrCat("the roll call of job ", Quoted(job), verb, ": "));
  if (previous != nullptr && previous->blocks_next()) {
    *problem.mutable_message() +=
        previous->running() ? "the job is already running" : "the last attempt is still stopping";
    problem.set_queued(previous->running());
    problem.add_notes(previous->DescribeHold());
    problem.set_hint("stop that attempt, or give this job a name of its own (--job, MUSTER_JOB)");
    return problem;
  }

  absl::StrAppend(problem.mutable_message(),
                  DescribeArrivals(turnout.width, expected, UnitOf(world)),
                  world.min() < expected ? absl::StrCat("; the minimum is ", world.min()) : "");
  AddMissing(problem, world, turnout, departures, previous);
  problem.add_notes(absl::StrCat(
      "here: ", turnout.all_claim ? turnout.claimed.Describe(PositionNoun(world)) + " on " : "",
      Printable(FoldHosts(turnout.hosts))));
  if (turnout.width > world.max()) {
    problem.add_notes("no choice of these members adds up to a size that the world allows");
  }
  problem.set_hint(absl::StrCat("check that every ", UnitOf(world),
                                " was started, with this store's address and this job's name"));
  return problem;
}

}  // namespace muster::core
