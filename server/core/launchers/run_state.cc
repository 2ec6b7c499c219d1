// The part of Run that describes it to a launcher, and saves and loads its record.
#include "base/error.h"
#include "proto/messages.h"
#include "server/core/common/state.pb.h"
#include "server/core/launchers/run.h"

namespace muster::core {
namespace {

// Every launcher gets the state several times in each lease, so the lists in it are kept short.
constexpr int kSilentNodesListed = 4;
constexpr int kLeftRangesListed = 16;
// This is also how many nodes the checker calls at a time.
constexpr int kDisconnectedNodesListed = 64;
// So many nodes keep the list of exclusions, since node 0 may be lost together with the store.
constexpr uint32_t kNodesWithExclusions = 3;

void ListNodes(const NodeTable& nodes, const RankSet& chosen, int count_max,
               google::protobuf::RepeatedPtrField<v1::RunState::Node>& list) {
  for (const auto& [begin, end] : chosen.ranges()) {
    for (uint32_t node_rank = begin; node_rank < end; ++node_rank) {
      if (list.size() == count_max) return;
      v1::RunState::Node& entry = *list.Add();
      entry.set_node_rank(node_rank);
      entry.set_host(nodes[node_rank].host);
      *entry.mutable_contact() = nodes[node_rank].contact;
    }
  }
}

RankSet FirstRanges(const RankSet& set, int count) {
  RankSet first;
  for (auto it = set.ranges().begin(); it != set.ranges().end() && count-- > 0; ++it)
    first.Add(RankSet::Span(it->first, it->second - it->first));
  return first;
}

}  // namespace

void Run::FillState(std::optional<uint32_t> node_rank, v1::RunState& state) const {
  *state.mutable_attempt() = attempt_;
  if (ending_) *state.mutable_ending() = *ending_;
  if (leader_ && !ending_) *state.mutable_leader() = *leader_;
  if (nodes_[0].session) *state.mutable_leader_silence() = ToProto(context_.now - nodes_[0].heard);
  state.set_working(nodes_.working().size());
  if (ending_ && !over()) {
    const bool includes_caller = node_rank && nodes_.preparing().Contains(*node_rank);
    state.set_preparing(nodes_.preparing().size() - (includes_caller ? 1 : 0));
  }
  if (!node_rank) {
    if (state.has_leader()) state.mutable_leader()->clear_secret();
    return;
  }
  if (!ending_ && !notice_.message().empty()) *state.mutable_notice() = notice_;
  state.set_leader_finished(nodes_.finished().Contains(0));
  state.set_any_finished(!nodes_.finished().empty());
  state.set_has_outsiders(history_.has_outsiders);
  state.set_failed_alike(FailedAlike().size());
  state.set_silent_count(nodes_.silent().size());
  ListNodes(nodes_, nodes_.silent(), kSilentNodesListed, *state.mutable_silent());
  state.set_left_nodes(FirstRanges(nodes_.left(), kLeftRangesListed).ToString());
  if (*node_rank < kNodesWithExclusions) {
    for (const auto& [host, exclusion] : history_.exclusions) *state.add_exclusions() = exclusion;
  }
  if (node_rank != checker()) return;
  state.set_finished_nodes(nodes_.finished().ToString());
  ListNodes(nodes_, nodes_.disconnected(), kDisconnectedNodesListed, *state.mutable_disconnected());
  state.set_unreachable_count(unreachable_.size());
  if (!unreachable_.empty()) *state.mutable_unreachable() = first_unreachable_;
}

std::string Run::Save() const {
  state::Run saved;
  *saved.mutable_attempt() = attempt_;
  if (ending_) *saved.mutable_ending() = *ending_;
  saved.set_finished_nodes(nodes_.finished().ToString());
  saved.set_stopped_nodes(nodes_.stopped().ToString());
  saved.set_left_nodes(nodes_.left().ToString());
  saved.set_is_latest(IsLatest());
  saved.set_has_outsiders(history_.has_outsiders);
  saved.mutable_works()->Assign(works_.begin(), works_.end());
  saved.set_launch_id(launch_id_);
  if (over() && !launch_id_.empty()) {
    saved.mutable_participants()->Assign(history_.participants.begin(),
                                         history_.participants.end());
  }
  for (const auto& [host, exclusion] : history_.exclusions) *saved.add_exclusions() = exclusion;
  // An attempt that was restored has a report from each node, and each report changes this record.
  if (!hosts_.empty() || over()) saved.set_hosts(ListHosts());
  if (ending_) *saved.mutable_ended() = ToProto(ended_at_);
  if (stopped_at_) *saved.mutable_stopped() = ToProto(*stopped_at_);
  if (ending_before_stop_) *saved.mutable_ending_before_stop() = *ending_before_stop_;
  saved.mutable_notes()->Assign(notes_.begin(), notes_.end());
  if (plan_) *saved.mutable_plan() = *plan_;
  saved.set_failed_alike_nodes(FailedAlike().ToString());
  saved.set_left_for(left_for_);
  saved.set_all_workers_started(all_workers_started_);
  return saved.SerializeAsString();
}

absl::Status Run::Load(const state::Run& saved) {
  const auto update_each = [this](const std::string& text,
                                  const std::function<void(NodeTable::Node&)>& change) {
    const absl::StatusOr<RankSet> set = RankSet::Parse(text);
    if (!set.ok() || (!set->empty() && set->last() >= nodes_.size()))
      return absl::DataLossError("its nodes are not its attempt's");
    for (const int node_rank : set->ToVector())
      nodes_.Update(static_cast<uint32_t>(node_rank), change);
    return absl::OkStatus();
  };
  MUSTER_RETURN_IF_ERROR(update_each(saved.finished_nodes(), [](NodeTable::Node& node) {
    node.workers = v1::NodeReport::FINISHED;
  }));
  MUSTER_RETURN_IF_ERROR(update_each(saved.stopped_nodes(), [](NodeTable::Node& node) {
    node.workers = v1::NodeReport::STOPPED;
  }));
  MUSTER_RETURN_IF_ERROR(
      update_each(saved.left_nodes(), [](NodeTable::Node& node) { node.dead = true; }));
  // A node that has stopped gave its last word before it said so.
  if (!nodes_.stopped().empty()) last_word_ = context_.now;
  if (saved.has_ending()) ending_ = saved.ending();
  history_.has_outsiders = saved.has_outsiders();
  history_.participants = {saved.participants().begin(), saved.participants().end()};
  for (const v1::Exclusion& each : saved.exclusions()) history_.exclusions[each.host()] = each;
  hosts_ = saved.hosts();
  ended_at_ = FromProto(saved.ended());
  if (saved.has_stopped()) stopped_at_ = FromProto(saved.stopped());
  if (saved.has_ending_before_stop()) ending_before_stop_ = saved.ending_before_stop();
  notes_ = {saved.notes().begin(), saved.notes().end()};
  if (saved.has_plan()) plan_ = saved.plan();
  if (ending_) {
    nodes_by_digest_[OwnEnding().failed_worker().digest()] =
        RankSet::Parse(saved.failed_alike_nodes()).value_or(RankSet());
  }
  left_for_ = saved.left_for();
  all_workers_started_ = saved.all_workers_started();
  works_ = {saved.works().begin(), saved.works().end()};
  launch_id_ = saved.launch_id();
  return absl::OkStatus();
}

}  // namespace muster::core
