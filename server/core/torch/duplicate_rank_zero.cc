#include "server/core/torch/duplicate_rank_zero.h"

#include "base/message_text.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/problem.h"

namespace muster::core::torch {
namespace {

// Long enough to import PyTorch. A rank 0 that dies on another host holds the port this long.
constexpr absl::Duration kStartTime = absl::Minutes(1);

}  // namespace

std::optional<v1::Problem> DuplicateRankZeroDetector::Announce(
    const std::string& job, const v1::TorchPortRequest& request) {
  if (!request.has_rank_zero()) return std::nullopt;
  const auto first = by_job_.find(job);
  if (first == by_job_.end() || request.replaces_rank_zero()) {
    by_job_[job] = {request.rank_zero(),
                    context_.After(kStartTime, [this, job] { by_job_.erase(job); })};
    return std::nullopt;
  }
  const v1::Process& other = first->second.rank_zero;
  v1::Problem conflict =
      MakeProblem(v1::Problem::CONFLICT, "PyTorch's rank 0 is claimed twice in job " + Quoted(job),
                  {"first " + Describe(other), "then " + Describe(request.rank_zero()),
                   "neither may start for up to a minute, since their ranks could meet each other"},
                  "two jobs need a port each, from `muster env --job NAME`");
  v1::MemberState& state = *conflict.add_missing();
  state.add_hosts(other.host());
  state.set_pid(other.pid());
  return first->second.conflict = conflict;
}

absl::Status DuplicateRankZeroDetector::Connect(const std::string& job) {
  const auto start = by_job_.find(job);
  if (start == by_job_.end()) return absl::OkStatus();
  if (const auto& conflict = start->second.conflict) return ToStatus(*conflict);
  by_job_.erase(start);
  return absl::OkStatus();
}

}  // namespace muster::core::torch
