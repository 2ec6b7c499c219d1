// The part of Launchers that passes `muster stacks` on to node 0, and its answer back.
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message_text.h"
#include "proto/problem.h"
#include "server/core/launchers/launchers.h"

namespace muster::core {

void Launchers::AskForStacks(const Call& call, const std::string& ranks, absl::Duration timeout) {
  // An attempt that has ended may still have workers that are slow to stop.
  if (run_ == nullptr || (run_->ending() && run_->nodes().working().empty())) {
    return call.Fail(MakeProblem(
        v1::Problem::PEER_FAILED,
        absl::StrCat("job ", Quoted(job_), " has no workers running under `muster run`"), {},
        "`muster status` lists the jobs; choose one with --job"));
  }
  const uint32_t world_size = run_->attempt().world_size();
  const RankSet unknown =
      RankSet::Parse(ranks).value_or(RankSet()).Minus(RankSet::Span(0, world_size));
  if (!unknown.empty()) {
    return call.Fail(UsageError(absl::StrCat("job ", Quoted(job_), " has no ", unknown.Describe()))
                         .Note("it has " + RankSet::Span(0, world_size).Describe()));
  }
  stacks_.Ask(call, ranks, timeout);
}

void Launchers::AnswerStacks(const Call& call, v1::StacksAnswer answer) {
  if (NodeRankOf(*call.session()) != 0)
    return call.Fail(UsageError("only the launcher of node 0 can send a job's stacks"));
  answer.mutable_stacks()->set_attempt(run_->attempt().number());
  answer.mutable_stacks()->set_world_size(run_->attempt().world_size());
  stacks_.Answer(answer.id(), std::move(*answer.mutable_stacks()));
  call.Succeed();
}

}  // namespace muster::core
