// The part of Job that describes it for the status page.
#include <algorithm>

#include "base/host_list.h"
#include "server/core/job.h"

namespace muster::core {
namespace {

void AddTiles(const v1::MemberState& state, std::vector<Tile>& tiles) {
  const RankSet ranks = RankSet::Parse(state.ranks()).value_or(RankSet());
  if (!ranks.empty()) {
    tiles.push_back({FoldHosts({state.hosts().begin(), state.hosts().end()}), ranks, ranks.size(),
                     state.presence(), state.waiting()});
    return;
  }
  for (const std::string& host : state.hosts()) {
    tiles.push_back({host, {}, 1, state.presence(), state.waiting()});
  }
}

void AddSighted(const RollCall& roll, std::vector<Tile>& tiles) {
  roll.ForEach([&tiles](const Sighting& sighting) {
    tiles.push_back({sighting.process != nullptr ? sighting.process->host() : "", sighting.ranks,
                     sighting.ranks.size(), sighting.presence, sighting.waiting});
  });
}

}  // namespace

JobSummary Job::Summarise() const {
  using Phase = JobSummary::Phase;
  JobSummary summary = {.name = name_, .keys = keys_.size(), .last_used = last_used_};
  if (attempt_ != nullptr) {
    summary.run_id = attempt_->charter().run_id;
    summary.phase = attempt_->failed() ? Phase::kFailed : Phase::kFinished;
  }
  if (attempt_ != nullptr && attempt_->running()) {
    summary.phase = Phase::kRunning;
    summary.ranks = attempt_->world_size();
    summary.lost_ranks = attempt_->lost().size();
  } else if (lobby_.size() > 0) {
    summary.phase = Phase::kForming;
  } else if (torch_.in_use() || guest_rounds_.any_open()) {
    summary.phase = Phase::kRunning;
  }
  return summary;
}

std::vector<Tile> Job::Tiles() const {
  std::vector<Tile> tiles;
  RollCall roll;
  const bool running = attempt_ != nullptr && attempt_->running();
  if (!running && lobby_.size() > 0) {
    tiles = lobby_.Tiles();
    const v1::Problem progress = lobby_.DescribeProgress();
    for (const v1::MemberState& missing : progress.missing()) AddTiles(missing, tiles);
    uint32_t shown = 0;
    for (const Tile& tile : tiles) shown += tile.width;
    if (shown < progress.expected()) tiles.push_back({"", {}, progress.expected() - shown});
  } else if (!running && torch_.in_use()) {
    v1::JobStatus status;
    torch_.AddStatus(status, /*list_clients=*/true);
    for (const v1::MemberState& client : status.torch_clients()) AddTiles(client, tiles);
    for (const v1::Problem& wait : status.waits()) {
      for (const v1::MemberState& missing : wait.missing()) AddTiles(missing, tiles);
    }
  } else if (!running && guest_rounds_.any_open()) {
    guest_rounds_.ExplainAll(roll);
  } else if (attempt_ != nullptr) {
    attempt_->Explain(RankSet::Span(0, attempt_->world_size()), roll);
  }
  AddSighted(roll, tiles);
  return tiles;
}

std::vector<Tile> Lobby::Tiles() const {
  std::vector<Tile> tiles;
  for (const auto& [id, joiner] : joiners_) {
    tiles.push_back({joiner.call.client()->process().host(), joiner.positions(), joiner.width(),
                     v1::ALIVE, "to join"});
  }
  return tiles;
}

}  // namespace muster::core
