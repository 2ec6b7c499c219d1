// The part of Launchers that carries out `muster stop`, `muster restart` and `muster exclude`. Each
// gives the attempt an ending, which the launchers then treat like any other.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/problem.h"
#include "server/core/launchers/launchers.h"

namespace muster::core {
namespace {

std::string NameCaller(const Call& call) {
  return absl::StrCat(" from ", Printable(call.session()->process().host()));
}

std::string Fold(const std::set<std::string>& hosts) {
  return Printable(FoldHosts({hosts.begin(), hosts.end()}));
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

void Launchers::Stop(const Call& call, absl::Duration timeout) {
  if (!commands_.CheckRoom(call)) return;
  v1::Ending ending;
  ending.set_outcome(v1::Ending::FAILED);
  ending.set_trigger(v1::Ending::STOP_COMMAND);
  ending.set_cause("the job was stopped by `muster stop`" + NameCaller(call));
  ending.set_last(true);
  const bool was_running = run_ != nullptr && !run_->over();
  if (was_running) run_->Stop(ending);

  // Whoever is left would start a new run. That is wanted only of a second job of one node, which
  // has been waiting for the first to end.
  v1::Problem dismissal = MakeProblem(v1::Problem::PEER_FAILED, ending.cause());
  *dismissal.mutable_ending() = ending;
  int64_t dismissed = 0;
  for (auto next = joiners_.begin(); next != joiners_.end();) {
    const WaitingLauncher& joiner = (next++)->second;
    if (!joiner.may_be_spare && was_running) continue;
    const Call join = joiner.call;
    join.session()->Abort(join.id(), dismissal);
    ++dismissed;
  }

  const uint64_t attempt_id = run_ == nullptr ? 0 : run_->attempt().id();
  const auto result = [=, this, last = ReplyWithHistory()]() -> std::optional<v1::Reply> {
    const bool is_replaced = run_ == nullptr || run_->attempt().id() != attempt_id;
    if (!is_replaced && context_.now < run_->WorkersGoneAt()) return std::nullopt;
    v1::Reply reply = is_replaced ? last : ReplyWithHistory();
    reply.set_written(was_running);
    reply.set_number(dismissed);
    if (!is_replaced && !run_->killed_ranks().empty()) {
      *reply.mutable_warning() = MakeProblem(
          v1::Problem::TIMED_OUT,
          absl::StrCat("killed ", run_->killed_ranks().Describe(),
                       ", still running when --shutdown-timeout ran out; a checkpoint that was "
                       "being saved may be incomplete"));
    }
    return reply;
  };
  const auto describe = [this] {
    v1::Problem problem = MakeProblem(
        v1::Problem::TIMED_OUT,
        absl::StrCat("job ", Quoted(job_), " has been told to stop, but may still have workers"));
    if (run_ == nullptr) return problem;
    const NodeTable& nodes = run_->nodes();
    if (!nodes.working().empty())
      problem.add_notes("those of " + nodes.Describe(nodes.working()) + " are still stopping");
    if (const RankSet unheard = nodes.running().Minus(nodes.working()); !unheard.empty())
      problem.add_notes("the store has no contact with " + nodes.Describe(unheard));
    return problem;
  };
  commands_.Add(call, timeout, {result, describe});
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
    if (run_->attempt().number() > attempt && run_->all_workers_started())
      return ReplyWithHistory();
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
    if (const std::optional<v1::Problem> obstacle = DescribeObstacle())
      *problem.mutable_notes() = obstacle->notes();
    return problem;
  };
  commands_.Add(call, timeout, {result, describe});
}

absl::StatusOr<std::set<std::string>> Launchers::ResolveHosts(
    const google::protobuf::RepeatedPtrField<std::string>& typed) const {
  std::set<std::string> known;
  for (uint32_t node_rank = 0; node_rank < run_->nodes().size(); ++node_rank)
    known.insert(run_->nodes()[node_rank].host);
  for (const auto& [serial, joiner] : joiners_)
    known.insert(joiner.call.session()->process().host());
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
  const std::string cause = absl::StrCat(Fold(*hosts), hosts->size() == 1 ? " is" : " are",
                                         " excluded: ", exclusion.reason());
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
