// The part of Job that describes it for `muster status` and for the status page.
#include <algorithm>

#include "base/host_list.h"
#include "server/core/jobs/job.h"

namespace muster::core {
namespace {

// If more members than this are in one state, `muster status` gets them as ranges.
constexpr size_t kListedSinglyMax = 4096;

void AddRankCells(const v1::MemberState& state, std::vector<RankCell>& cells) {
  const RankSet ranks = RankSet::Parse(state.ranks()).value_or(RankSet());
  if (!ranks.empty()) {
    cells.push_back({FoldHosts({state.hosts().begin(), state.hosts().end()}), ranks, ranks.size(),
                     state.presence(), state.waiting()});
    return;
  }
  for (const std::string& host : state.hosts()) {
    cells.push_back({host, {}, 1, state.presence(), state.waiting()});
  }
}

void AddRankCells(const RankSummary& rank_summary, std::vector<RankCell>& cells) {
  rank_summary.ForEach([&cells](const RankState& rank_state) {
    cells.push_back({rank_state.process != nullptr ? rank_state.process->host() : "",
                     rank_state.ranks, rank_state.ranks.size(), rank_state.presence,
                     rank_state.waiting});
  });
}

}  // namespace

JobSummary Job::Summarise() const {
  using Phase = JobSummary::Phase;
  JobSummary summary = {.name = name_, .keys = keys_.size(), .last_used = last_used_};
  if (attempt_ != nullptr) {
    summary.run_id = attempt_->spec().run_id;
    summary.phase = attempt_->failed() ? Phase::kFailed : Phase::kFinished;
  }
  const Run* run = launchers_.run();
  if (run != nullptr && run->over() &&
      run->ending()->ending().trigger() == v1::Ending::STOP_COMMAND)
    summary.phase = Phase::kStopped;
  if (launchers_.RunGoesOn())
    summary.time_without_progress = context_.now - run->NoProgressSince().value_or(context_.now);
  launchers_.AddExclusions(summary.watched);
  if (attempt_ != nullptr && attempt_->running()) {
    summary.phase = Phase::kRunning;
    summary.ranks = attempt_->world_size();
    summary.lost_ranks = attempt_->lost().size();
    if (run != nullptr) run->AddWatchStatus(summary.watched);
  } else if (rendezvous_.size() > 0 || launchers_.RunGoesOn()) {
    summary.phase = Phase::kForming;
  } else if (torch_.in_use() || guest_collectives_.any_open()) {
    summary.phase = Phase::kRunning;
  }
  return summary;
}

std::vector<RankCell> Job::RankCells() const {
  std::vector<RankCell> cells;
  RankSummary rank_summary;
  const bool running = attempt_ != nullptr && attempt_->running();
  if (!running && rendezvous_.size() > 0) {
    cells = rendezvous_.RankCells();
    const v1::Problem progress = rendezvous_.DescribeProgress();
    for (const v1::MemberState& missing : progress.missing()) AddRankCells(missing, cells);
    uint32_t shown = 0;
    for (const RankCell& cell : cells) shown += cell.width;
    if (shown < progress.expected()) cells.push_back({"", {}, progress.expected() - shown});
  } else if (!running && torch_.in_use()) {
    v1::JobStatus status;
    torch_.AddStatus(status, /*list_clients=*/true);
    for (const v1::MemberState& session : status.torch_clients()) AddRankCells(session, cells);
    for (const v1::Problem& wait : status.waits()) {
      for (const v1::MemberState& missing : wait.missing()) AddRankCells(missing, cells);
    }
  } else if (!running && guest_collectives_.any_open()) {
    guest_collectives_.ExplainAll(rank_summary);
  } else if (attempt_ != nullptr) {
    attempt_->Explain(RankSet::Span(0, attempt_->world_size()), rank_summary);
  }
  AddRankCells(rank_summary, cells);
  return cells;
}

v1::JobStatus Job::Status(bool list_members) const {
  v1::JobStatus status;
  status.set_name(name_);
  status.set_keys(keys_.size());
  status.set_bytes(keys_.bytes());
  const auto add_waits = [&status](std::vector<v1::Problem> waits) {
    for (v1::Problem& wait : waits) *status.add_waits() = std::move(wait);
  };
  status.set_joining(static_cast<uint32_t>(rendezvous_.size()));
  if (rendezvous_.size() > 0) add_waits({rendezvous_.DescribeProgress()});
  if (attempt_ != nullptr) {
    status.set_run_id(attempt_->spec().run_id);
    status.set_restart_count(attempt_->spec().restart_count);
    *status.mutable_attempt() = attempt_->State();
    add_waits(attempt_->DescribeWaits());
    if (list_members) {
      RankSummary rank_summary(kListedSinglyMax);
      attempt_->Explain(RankSet::Span(0, attempt_->world_size()), rank_summary);
      for (v1::MemberState& state : rank_summary.States()) *status.add_members() = std::move(state);
    }
  }
  if (status.attempt().has_notice()) add_waits({status.attempt().notice()});
  if (launchers_.run() != nullptr) launchers_.run()->AddWatchStatus(status);
  launchers_.AddExclusions(status);
  torch_.AddStatus(status, list_members);
  add_waits(guest_collectives_.DescribeWaits());
  add_waits(key_waits_.DescribeWaits());
  return status;
}

}  // namespace muster::core
