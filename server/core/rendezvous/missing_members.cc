#include "server/core/rendezvous/missing_members.h"

#include <deque>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "server/core/common/world_spec.h"
#include "server/core/rendezvous/host_names.h"

namespace muster::core {
namespace {

struct Arrivals {
  uint32_t width = 0;
  RankSet claimed;
  bool all_claim = true;
  std::vector<std::string> hosts;
  // The hosts of the joiners that are held, which the fields above leave out.
  std::vector<std::string> held;
  // The host names and the addresses of everyone who came.
  std::set<std::string> names;
  // The first list of expected hosts that anyone gave.
  const google::protobuf::RepeatedPtrField<std::string>* listed = nullptr;

  void AddNames(const v1::Process& process) {
    names.insert(process.host());
    names.insert(process.addresses().begin(), process.addresses().end());
  }
  bool HasArrived(const v1::Process& process) const { return names.contains(process.host()); }
};

// A host that is expected to join, and its positions if those are known.
struct Expectation {
  v1::Process process;
  RankSet positions;
  bool has_arrived = false;
};

Arrivals CountArrivals(const std::map<uint64_t, Joiner>& joiners) {
  Arrivals arrivals;
  for (const auto& [id, joiner] : joiners) {
    const v1::Process& process = joiner.call.session()->process();
    arrivals.AddNames(process);
    if (joiner.held) {
      arrivals.held.push_back(process.host());
      continue;
    }
    arrivals.width += joiner.width();
    arrivals.claimed.Add(joiner.positions());
    arrivals.all_claim = arrivals.all_claim && joiner.request.has_position();
    arrivals.hosts.push_back(process.host());
    if (arrivals.listed == nullptr && !joiner.request.hosts().empty()) {
      arrivals.listed = &joiner.request.hosts();
    }
  }
  return arrivals;
}

std::deque<Expectation> ExpectListed(const v1::World& world,
                                     const google::protobuf::RepeatedPtrField<std::string>& listed,
                                     const std::map<uint64_t, Joiner>& joiners,
                                     const std::map<uint64_t, Departure>& departures) {
  const HostIndex index(listed);
  const std::vector<std::string>& hosts = index.hosts();
  std::deque<Expectation> expected(hosts.size());
  // A scheduler lists the hosts in the order of their positions, but a user need not.
  bool in_order = hosts.size() == world.max();
  const auto mark = [&](const std::vector<int>& entries, const RankSet& positions) {
    bool is_in_place = entries.empty() || positions.empty();
    for (const int entry : entries) {
      expected[static_cast<size_t>(entry)].has_arrived = true;
      is_in_place = is_in_place || positions.Contains(static_cast<uint32_t>(entry));
    }
    in_order = in_order && is_in_place;
  };
  for (const auto& [id, joiner] : joiners) mark(index.Find(joiner), joiner.positions());
  for (const auto& [id, departure] : departures) mark(index.Find(departure.process), {});
  for (uint32_t position = 0; Expectation & expectation : expected) {
    expectation.process.set_host(hosts[position]);
    if (in_order) expectation.positions = RankSet::Of(position);
    ++position;
  }
  return expected;
}

std::deque<Expectation> ExpectPrevious(const v1::World& world, const Arrivals& arrivals,
                                       const Attempt* previous) {
  std::deque<Expectation> expected;
  if (previous == nullptr || !SameSize(previous->spec().world, world)) return expected;
  for (const auto& [rank, member] : previous->members()) {
    Expectation& expectation = expected.emplace_back();
    expectation.process.set_host(member.session->process().host());
    expectation.positions =
        world.unit() == v1::World::NODES ? RankSet::Of(member.placement.node_rank) : member.ranks();
    expectation.has_arrived = arrivals.HasArrived(expectation.process);
  }
  return expected;
}

void AddMissing(v1::Problem& problem, const v1::World& world, Arrivals& arrivals,
                const std::map<uint64_t, Joiner>& joiners,
                const std::map<uint64_t, Departure>& departures, const Attempt* previous) {
  RankSet unseen;
  if (arrivals.all_claim) unseen = RankSet::Span(0, world.max()).Minus(arrivals.claimed);
  RankSummary rank_summary;
  // Newest first, so that a place that was given up twice is named once.
  for (auto it = departures.rbegin(); it != departures.rend(); ++it) {
    const Departure& departure = it->second;
    const RankSet vacant = departure.positions.Intersection(unseen);
    if (vacant.empty() && arrivals.HasArrived(departure.process) &&
        (arrivals.all_claim || world.unit() == v1::World::NODES)) {
      continue;  // Its place has been taken since.
    }
    rank_summary.Add({vacant, v1::WITHDRAWN, &departure.process, "", departure.time});
    unseen.Remove(vacant);
    arrivals.AddNames(departure.process);
  }

  const std::deque<Expectation> expected =
      arrivals.listed != nullptr ? ExpectListed(world, *arrivals.listed, joiners, departures)
                                 : ExpectPrevious(world, arrivals, previous);
  RankSummary hosts_alone;
  for (const Expectation& expectation : expected) {
    if (arrivals.all_claim && !expectation.positions.empty()) {
      if (expectation.positions.Intersects(unseen)) {
        rank_summary.Add(
            {expectation.positions.Intersection(unseen), v1::NOT_SEEN, &expectation.process});
      }
    } else if (!expectation.has_arrived) {
      hosts_alone.Add({{}, v1::NOT_SEEN, &expectation.process});
    }
  }
  rank_summary.Add({unseen});
  rank_summary.AppendTo(problem, PositionNoun(world));
  const int notes_before = problem.notes_size();
  hosts_alone.AppendTo(problem);
  if (problem.notes_size() > notes_before && arrivals.listed == nullptr) {
    *problem.mutable_notes(notes_before) += " (going by the job's last attempt)";
  }
}

}  // namespace

v1::Problem DescribeMissingMembers(const std::string& job, const std::string& verb,
                                   const std::map<uint64_t, Joiner>& joiners,
                                   const std::map<uint64_t, Departure>& departures,
                                   const Attempt* previous) {
  const v1::World& world = joiners.begin()->second.request.world();
  Arrivals arrivals = CountArrivals(joiners);
  v1::Problem problem;
  const uint32_t expected = std::clamp(arrivals.width, StatedMax(world), world.max());
  problem.set_expected(expected);
  problem.set_arrived(arrivals.width);
  problem.set_message(absl::StrCat("the rendezvous of job ", Quoted(job), verb, ": "));
  if (previous != nullptr && previous->blocks_next()) {
    *problem.mutable_message() +=
        previous->running() ? "the job is already running" : "the last attempt is still stopping";
    problem.set_queued(previous->running());
    problem.add_notes(previous->DescribeWhyNextMustWait());
    problem.set_hint("stop that attempt, or give this job a name of its own (--job, MUSTER_JOB)");
    return problem;
  }

  absl::StrAppend(problem.mutable_message(),
                  DescribeArrivals(arrivals.width, expected, UnitOf(world)),
                  world.min() < expected ? absl::StrCat("; the minimum is ", world.min()) : "");
  AddMissing(problem, world, arrivals, joiners, departures, previous);
  problem.add_notes(absl::StrCat(
      "here: ", arrivals.all_claim ? arrivals.claimed.Describe(PositionNoun(world)) + " on " : "",
      Printable(FoldHosts(arrivals.hosts))));
  if (!arrivals.held.empty()) {
    problem.add_notes(absl::StrCat("excluded: ", Printable(FoldHosts(arrivals.held)),
                                   "; `muster exclude --undo` lets a host take part again"));
  }
  if (arrivals.width > world.max()) {
    problem.add_notes("no choice of these members adds up to a size that the world allows");
  }
  problem.set_hint(absl::StrCat("check that every ", UnitOf(world),
                                " was started, with this store's address and this job's name"));
  return problem;
}

}  // namespace muster::core
