#include "proto/describe.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/time.h"
#include "proto/messages.h"
#include "proto/problem.h"

namespace muster {
namespace {

std::string Predicate(const v1::MemberState& state, bool many) {
  const std::string when = state.has_since() ? " at " + FormatClock(FromProto(state.since())) : "";
  switch (state.presence()) {
    case v1::ALIVE:
      if (state.waiting().empty()) {
        return many ? "are alive but have not got here" : "is alive but has not got here";
      }
      return absl::StrCat(many ? "are" : "is", " alive but waiting ", state.waiting());
    case v1::EXITED:
      if (state.waiting().empty()) return "exited" + when;
      return absl::StrCat("left", when, " and ", many ? "are" : "is", " waiting ", state.waiting());
    case v1::LOST:
      return absl::StrCat(many ? "were" : "was", " lost", when,
                          ": killed, crashed or cut off from the store");
    case v1::WITHDRAWN:
      return "came, but gave up or disconnected" + when;
    default:
      return many ? "have not arrived" : "has not arrived";
  }
}

}  // namespace

std::string Describe(const v1::Process& process) {
  const std::string host = Printable(process.host());
  return process.pid() == 0 ? host : absl::StrCat(host, ", pid ", process.pid());
}

std::string DescribePlace(const v1::MemberState& state) {
  const std::string hosts = Printable(FoldHosts({state.hosts().begin(), state.hosts().end()}));
  return state.pid() == 0 ? hosts : absl::StrCat(hosts, ", pid ", state.pid());
}

std::string Describe(const v1::MemberState& state, absl::string_view noun) {
  const RankSet ranks = RankSet::Parse(state.ranks()).value_or(RankSet());
  std::string place = DescribePlace(state);
  if (ranks.empty()) {
    const bool many = state.hosts_size() > 1;
    const std::string subject = state.pid() != 0 ? absl::StrCat("a process (", place, ")")
                                                 : absl::StrCat(many ? "hosts " : "host ", place);
    return absl::StrCat(subject, " ", Predicate(state, many));
  }
  if (state.presence() == v1::NOT_SEEN && !place.empty()) place = "expected on " + place;
  return absl::StrCat(ranks.Describe(noun), place.empty() ? " " : " (" + place + ") ",
                      Predicate(state, ranks.size() > 1));
}

v1::Problem DescribeEnding(absl::string_view job, const v1::AttemptState& attempt) {
  const v1::Ending& ending = attempt.ending();
  v1::Problem problem =
      MakeProblem(v1::Problem::PEER_FAILED,
                  absl::StrCat("attempt ", attempt.number(), " of job ", Quoted(job),
                               ending.outcome() == v1::Ending::FAILED &&
                                       ending.trigger() != v1::Ending::STOP_COMMAND
                                   ? " failed"
                                   : " ended",
                               ending.cause().empty() ? "" : ": ", Printable(ending.cause())));
  for (const std::string& detail : ending.details()) problem.add_notes(Printable(detail));
  problem.set_hint(Printable(ending.hint()));
  return problem;
}

v1::Problem DescribeStall(const v1::Diagnosis& stall) {
  v1::Problem problem =
      MakeProblem(v1::Problem::TIMED_OUT,
                  absl::StrCat("no progress since ", FormatClock(FromProto(stall.since())), ": ",
                               Printable(stall.message())));
  for (const std::string& note : stall.notes()) problem.add_notes(Printable(note));
  problem.set_hint(Printable(stall.hint()));
  return problem;
}

std::string Describe(const v1::Straggler& straggler) {
  return absl::StrCat("rank ", straggler.rank(), " (", Printable(straggler.host()),
                      ") keeps the others waiting: it spends ", straggler.waiting_percent(),
                      "% of its time waiting in collectives, and a typical rank ",
                      straggler.typical_waiting_percent(), "%");
}

std::string StatusHint(absl::string_view job) {
  return absl::StrCat("`muster status --job ", Printable(ShellWord(job)), "` lists every rank");
}

std::string DescribeStandbys(const v1::Replication& replication) {
  if (replication.standbys().empty()) return "no standby";
  return absl::StrCat(Count(static_cast<uint64_t>(replication.standbys_size()), "standby"), ": ",
                      Printable(absl::StrJoin(replication.standbys(), ", ")));
}

v1::Problem DescribeStandby(const v1::Replication& replication) {
  if (!replication.problem().empty()) {
    return MakeProblem(v1::Problem::NO_STORE, "this store is a standby, and cannot use etcd",
                       {Printable(replication.problem())},
                       "check etcd with `etcdctl endpoint health`; the stores go on once it works");
  }
  return MakeProblem(
      v1::Problem::NO_STORE, "this store is a standby",
      {replication.active().empty() ? "no store is active at the moment"
                                    : "the active store is " + Printable(replication.active())},
      "list every store in --addr or MUSTER_ADDR, with commas between them");
}

}  // namespace muster
