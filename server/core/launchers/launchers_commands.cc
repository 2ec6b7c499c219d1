// The part of Launchers that carries out `muster stop`, `muster restart` and `muster exclude`. Each
// gives the attempt an ending, which the launchers then treat like any other.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/launchers/launchers.h"
#include "server/core/launchers/name_hosts.h"

namespace muster::core {
namespace {

std::string NameCaller(const Call& call) {
  return absl::StrCat(" from ", Printable(call.session()->process().host()));
}

std::string Fold(const std::set<std::string>& hosts) {
  return Printable(FoldHosts({hosts.begin(), hosts.end()}));
}

void WarnOfKilledRanks(const RankSet& killed, v1::Reply& reply) {
  if (killed.empty()) return;
  *reply.mutable_warning() = MakeProblem(
      v1::Problem::TIMED_OUT, absl::StrCat("killed ", killed.Describe(),
                                           ", still running when --shutdown-timeout ran out; a "
                                           "checkpoint that was being saved may be incomplete"));
}

v1::Reply ReplyWithError(v1::Problem problem) {
  v1::Reply reply;
  *reply.mutable_error() = std::move(problem);
  return reply;
}

}  // namespace

v1::Reply Launchers::ReplyWithHistory() const {
  v1::Reply reply;
  *reply.mutable_history() = History(1);
  return reply;
}

bool Launchers::RequireRun(const Call& call) const {
  if (run_ != nullptr && !run_->over()) return true;
  v1::Problem problem =
      MakeProblem(v1::Problem::PEER_FAILED, absl::StrCat("job ", Quoted(job_), " is not running"));
  if (!joiners_.empty()) problem.add_notes("its nodes are still joining");
  if (joiners_.empty() && run_ != nullptr)
    problem.add_notes("it has ended: " + Printable(run_->ending()->ending().cause()));
  call.Fail(std::move(problem));
  return false;
}

v1::Problem Launchers::Stop(const Call& call, absl::Duration timeout, size_t in_check) {
  v1::Problem dismissal = MakeProblem(v1::Problem::PEER_FAILED,
                                      "the job was stopped by `muster stop`" + NameCaller(call));
  v1::Ending& ending = *dismissal.mutable_ending();
  ending.set_outcome(v1::Ending::FAILED);
  ending.set_trigger(v1::Ending::STOP_COMMAND);
  ending.set_cause(dismissal.message());
  ending.set_last(true);
  const bool found_run = run_ != nullptr && !run_->over() &&
                         (RunGoesOn() || run_->nodes().left().size() < run_->nodes().size());
  last_stop_ = {context_.now, dismissal, found_run};
  // A spare may know of a run that this store has yet to hear of, having lost its state.
  std::string run_id = run_ == nullptr ? "" : run_->attempt().run_id();
  bool is_unheard = false;
  for (const auto& [serial, joiner] : joiners_) {
    if (run_ == nullptr && !joiner.run_id.empty()) run_id = joiner.run_id;
    is_unheard = run_ == nullptr && !run_id.empty();
  }
  if (found_run) run_->Stop(ending);

  // Whoever is left would start a new run. That is wanted only of a second job of one node, which
  // has been waiting for the first to end.
  auto dismissed = static_cast<int64_t>(in_check);
  for (auto next = joiners_.begin(); next != joiners_.end();) {
    const WaitingLauncher& joiner = (next++)->second;
    if (!joiner.may_be_spare && found_run) continue;
    const Call join = joiner.call;
    join.session()->Abort(join.id(), dismissal);
    ++dismissed;
  }

  const std::string doubt =
      absl::StrCat("job ", Quoted(job_), " has been told to stop, but may still have workers");
  const auto result = [=, this, last = ReplyWithHistory()]() -> std::optional<v1::Reply> {
    const bool has_run = run_ != nullptr && run_->attempt().run_id() == run_id;
    if (has_run ? context_.now < run_->WorkersGoneAt() : is_unheard && run_ == nullptr)
      return std::nullopt;
    // RetireRun() asks for the result first, so the run's workers were not known to be gone then.
    if (!has_run && !run_id.empty()) {
      return ReplyWithError(MakeProblem(
          v1::Problem::TIMED_OUT, doubt,
          {"it was reset or started again before all of its nodes had reported to the store"}));
    }
    v1::Reply reply = has_run ? ReplyWithHistory() : last;
    reply.set_written(found_run || is_unheard);
    reply.set_number(dismissed);
    if (has_run) WarnOfKilledRanks(run_->killed_ranks(), reply);
    return reply;
  };
  const auto describe = [this, doubt] {
    v1::Problem problem = MakeProblem(v1::Problem::TIMED_OUT, doubt);
    if (run_ == nullptr) {
      problem.add_notes(
          "the store lost its state, and none of the nodes that were training has reached it "
          "since");
      return problem;
    }
    const NodeTable& nodes = run_->nodes();
    if (!nodes.working().empty())
      problem.add_notes("those of " + nodes.Describe(nodes.working()) + " are still stopping");
    if (const RankSet unheard = nodes.running().Minus(nodes.working()); !unheard.empty())
      problem.add_notes("the store has no contact with " + nodes.Describe(unheard));
    return problem;
  };
  if (commands_.CheckRoom(call)) commands_.Add(call, timeout, {result, describe});
  return dismissal;
}

std::optional<v1::Problem> Launchers::RefusalForStop(const v1::LauncherJoin& join,
                                                     bool may_be_spare) const {
  if (!last_stop_ || context_.now - FromProto(join.age()) >= last_stop_->time ||
      (!may_be_spare && last_stop_->found_run))
    return std::nullopt;
  return last_stop_->dismissal;
}

void Launchers::StopIfMissed() {
  if (last_stop_ && FromProto(run_->attempt().run_started()) < last_stop_->time)
    run_->Stop(last_stop_->dismissal.ending());
}

void Launchers::Restart(const Call& call, uint64_t attempt, absl::Duration timeout) {
  if (!RequireRun(call) || !commands_.CheckRoom(call)) return;
  if (attempt > run_->attempt().number()) {
    return call.Fail(UsageError(absl::StrCat("job ", Quoted(job_), " has no attempt ", attempt))
                         .Note(absl::StrCat("the latest is attempt ", run_->attempt().number())));
  }
  RestartAndWait(call, "`muster restart` was run" + NameCaller(call),
                 attempt == 0 ? run_->attempt().number() : attempt, timeout);
}

void Launchers::RestartAndWait(const Call& call, const std::string& cause, uint64_t attempt,
                               absl::Duration timeout) {
  if (attempt == run_->attempt().number()) {
    v1::Proposal proposal;
    proposal.mutable_ending()->set_outcome(v1::Ending::RESIZED);
    proposal.mutable_ending()->set_trigger(v1::Ending::RESTART_COMMAND);
    proposal.mutable_ending()->set_cause(cause);
    run_->ending() ? run_->SkipDelay() : run_->End(std::move(proposal));
  }
  const std::string failure = absl::StrCat("job ", Quoted(job_), " did not restart");
  const auto result = [=, this, run_id = run_->attempt().run_id()]() -> std::optional<v1::Reply> {
    if (run_ == nullptr || run_->attempt().run_id() != run_id) {
      return ReplyWithError(
          MakeProblem(v1::Problem::PEER_FAILED, failure, {"it was reset or started again"}));
    }
    if (run_->attempt().number() > attempt && run_->all_workers_started()) {
      v1::Reply reply = ReplyWithHistory();
      WarnOfKilledRanks(killed_before_, reply);
      return reply;
    }
    if (!run_->over()) return std::nullopt;
    return ReplyWithError(
        MakeProblem(v1::Problem::PEER_FAILED, failure,
                    {"it has ended: " + Printable(run_->ending()->ending().cause())}));
  };
  const auto describe = [this] {
    v1::Problem problem = MakeProblem(
        v1::Problem::TIMED_OUT,
        absl::StrCat("job ", Quoted(job_), " has been told to restart, but has not done so yet"),
        {}, StatusHint(job_));
    if (const std::optional<v1::Problem> obstacle = DescribeObstacle()) {
      *problem.mutable_notes() = obstacle->notes();
    } else if (run_ != nullptr && !run_->ending()) {
      problem.add_notes(absl::StrCat("attempt ", run_->attempt().number(),
                                     " has its nodes, but not all have started their workers"));
    } else if (run_ != nullptr) {
      problem.add_notes(absl::StrCat("it needs ", Count(hooks_.world().min(), "node"), ", and has ",
                                     CountNodesWithout({})));
    }
    return problem;
  };
  commands_.Add(call, timeout, {result, describe});
}

absl::StatusOr<std::set<std::string>> Launchers::ResolveHosts(
    const google::protobuf::RepeatedPtrField<std::string>& typed) const {
  std::set<std::string> known;
  std::map<std::string, std::set<std::string>> by_address;
  const auto add = [&](const std::string& host, const auto& addresses) {
    known.insert(host);
    for (const std::string& address : addresses) by_address[address].insert(host);
  };
  for (uint32_t node_rank = 0; node_rank < run_->nodes().size(); ++node_rank)
    add(run_->nodes()[node_rank].host, run_->nodes()[node_rank].addresses);
  for (const auto& [serial, joiner] : joiners_)
    add(joiner.call.session()->process().host(), joiner.call.session()->process().addresses());
  for (const auto& [host, exclusion] : run_->history().exclusions) known.insert(host);
  known.erase("");
  std::map<std::string, std::set<std::string>> by_short_name;
  for (const std::string& host : known)
    by_short_name[absl::AsciiStrToLower(ShortHostName(host))].insert(host);

  std::set<std::string> hosts;
  for (const std::string& name : typed) {
    std::set<std::string> matches = by_short_name[absl::AsciiStrToLower(ShortHostName(name))];
    // Names with different domains are different hosts.
    std::erase_if(matches, [&name](const std::string& host) {
      return ShortHostName(host) != host && ShortHostName(name) != name &&
             absl::AsciiStrToLower(host) != absl::AsciiStrToLower(name);
    });
    if (const std::optional<Ip> ip = Ip::Parse(name)) matches = by_address[ip->ToString()];
    if (known.contains(name)) matches = {name};
    if (matches.size() > 1)
      return UsageError(absl::StrCat(Quoted(name), " could be any of ", Fold(matches)));
    if (matches.empty()) {
      return UsageError(absl::StrCat("job ", Quoted(job_), " has no host ", Quoted(name)))
          .Note("it has " + Fold(known));
    }
    hosts.insert(*matches.begin());
  }
  return hosts;
}

void Launchers::Exclude(const Call& call, const v1::ExcludeRequest& request,
                        absl::Duration timeout) {
  if (!RequireRun(call) || !commands_.CheckRoom(call)) return;
  const absl::StatusOr<std::set<std::string>> hosts = ResolveHosts(request.hosts());
  if (!hosts.ok()) return call.Fail(hosts.status());
  std::set<std::string> excluded;
  for (const auto& [host, exclusion] : run_->history().exclusions) excluded.insert(host);

  if (request.undo()) {
    for (const std::string& host : *hosts) {
      if (excluded.contains(host)) continue;
      return call.Fail(UsageError(absl::StrCat("host ", Quoted(host), " is not excluded"))
                           .Note(excluded.empty() ? "no host is" : "these are: " + Fold(excluded)));
    }
    Readmit({hosts->begin(), hosts->end()}, "`muster exclude --undo` was run" + NameCaller(call));
    return call.Answer(ReplyWithHistory());
  }

  const uint32_t remaining = CountNodesWithout(*hosts);
  if (remaining < hooks_.world().min() && !std::ranges::includes(excluded, *hosts)) {
    return call.Fail(MakeProblem(
        v1::Problem::CONFLICT,
        absl::StrCat("cannot exclude ", Fold(*hosts), ": job ", Quoted(job_), " needs ",
                     Count(hooks_.world().min(), "node"), ", and would have ", remaining),
        {excluded.empty() ? "" : "already excluded: " + Fold(excluded)},
        "start a spare first, with the same command as the job's other nodes"));
  }
  excluded.insert(hosts->begin(), hosts->end());
  if (excluded.size() > kExclusionsMax) {
    return call.Fail(MakeProblem(
        v1::Problem::LIMIT, absl::StrCat("a run may exclude at most ", kExclusionsMax, " hosts")));
  }
  v1::Exclusion exclusion;
  exclusion.set_evidence(v1::Exclusion::COMMAND);
  exclusion.set_reason("`muster exclude` was run" + NameCaller(call));
  for (const std::string& host : *hosts) {
    exclusion.set_host(host);
    run_->Exclude(exclusion);
  }
  const std::string cause =
      absl::StrCat(NameOrCountHosts({hosts->begin(), hosts->end()}),
                   hosts->size() == 1 ? " is" : " are", " excluded: ", exclusion.reason());
  ClassifyAll();
  OnNews(/*for_all=*/true);
  // A node that has yet to report to a store that has restarted may be on any host.
  bool has_member = !run_->nodes().unreported().empty();
  for (const int node_rank :
       RankSet::Span(0, run_->nodes().size()).Minus(run_->nodes().left()).ToVector())
    has_member |= hosts->contains(run_->nodes()[static_cast<uint32_t>(node_rank)].host);
  if (!has_member || run_->ending()) run_->AddNote(cause);
  if (!has_member) return call.Answer(ReplyWithHistory());
  RestartAndWait(call, cause, run_->attempt().number(), timeout);
}

}  // namespace muster::core
