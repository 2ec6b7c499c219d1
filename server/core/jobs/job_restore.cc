// The part of Job that lets a launcher lose contact with the store and take its place back, even at
// a store that has restarted without its state.
#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"
#include "server/core/jobs/job.h"

namespace muster::core {
namespace {

// Returns the members of the roster that `joiner` wants to restore, all marked as not seen yet.
std::vector<Member> PlaceholderMembers(Context& context, const std::string& job,
                                       const Joiner& joiner) {
  std::vector<Member> members;
  Placement placement;
  for (const v1::Roster::Node& node : joiner.request.restore().nodes()) {
    v1::Process process;
    process.set_host(node.host());
    placement.rank_count = placement.local_world_size = node.rank_count();
    members.push_back({std::make_shared<Session>(context, 0, "", process, job), placement,
                       FromProto(joiner.request.hold_place()), true, v1::NOT_SEEN});
    placement.rank += placement.rank_count;
    ++placement.node_rank;
  }
  return members;
}

std::set<std::string> WorksOf(const v1::JoinRequest& request) {
  if (request.work().empty()) return {};
  return {request.work()};
}

}  // namespace

void Job::MarkDisconnected(const Session& session) {
  const Assignment* assignment = FindAssignment(session);
  if (assignment != nullptr && !assignment->attached)
    assignment->attempt->MarkDisconnected(assignment->ranks.first());
}

void Job::MarkReconnected(const Session& session) {
  const Assignment* assignment = FindAssignment(session);
  if (assignment == nullptr || assignment->attached) return;
  const uint32_t rank = assignment->ranks.first();
  assignment->attempt->MarkReconnected(rank, assignment->attempt->MemberAt(rank).session);
}

void Job::Restore(const Joiner& joiner) {
  if (FindAssignment(*joiner.call.session()) != nullptr) {
    return joiner.call.Fail(UsageError("a restore needs a client that has not joined"));
  }
  const v1::Roster& roster = joiner.request.restore();
  const bool same_run = attempt_ != nullptr && attempt_->spec().run_id == roster.run_id();
  const uint64_t known = same_run ? attempt_->spec().number : 0;
  if (known > roster.attempt()) {
    return joiner.call.Fail(MakeProblem(
        v1::Problem::PEER_FAILED, absl::StrCat("job ", Quoted(name_), " has moved on to attempt ",
                                               known, " without this node")));
  }
  const v1::Problem taken = MakeProblem(
      v1::Problem::CONFLICT,
      absl::StrCat("another attempt of job ", Quoted(name_), " has taken this one's place"));
  const std::vector<Member> members = PlaceholderMembers(context_, name_, joiner);
  if (known < roster.attempt() || attempt_->abandoned()) {
    if (attempt_ != nullptr && attempt_->running()) return joiner.call.Fail(taken);
    launchers_.RetireRun();
    const auto& agreed = joiner.request.agree();
    MakeAttempt({name_,
                 roster.attempt(),
                 roster.run_id(),
                 roster.restart_count(),
                 joiner.request.world(),
                 {agreed.begin(), agreed.end()},
                 "",
                 /*serial=*/0,
                 /*command=*/{},
                 WorksOf(joiner.request)},
                members);
    context_.Log(Event::Type::kAttemptRestored, name_,
                 absl::StrCat("attempt ", roster.attempt(), " of job ", Quoted(name_),
                              " was restored by ", Describe(joiner.call.session()->process())));
  }

  const RankSet ranks = members[joiner.request.position()].ranks();
  const auto member = attempt_->members().find(ranks.first());
  if (member == attempt_->members().end() || member->second.ranks() != ranks ||
      !member->second.supervises) {
    return joiner.call.Fail(taken);
  }
  SetAssignment(*member->second.session, std::nullopt);
  SetAssignment(*joiner.call.session(), Assignment{attempt_, ranks});
  attempt_->MarkReconnected(ranks.first(), joiner.call.session());
  attempt_->SetQueued(static_cast<uint32_t>(rendezvous_.size()));
  v1::Reply reply;
  *reply.mutable_membership() = attempt_->MembershipOf(ranks);
  joiner.call.Answer(std::move(reply));
}

}  // namespace muster::core
