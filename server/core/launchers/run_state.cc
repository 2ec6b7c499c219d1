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
  if (!node_rank) {
    if (state.has_leader()) state.mutable_leader()->clear_secret();
    return;
  }
  if (!ending_ && !notice_.message().empty()) *state.mutable_notice() = notice_;
  state.set_leader_finished(nodes_.finished().Contains(0));
  state.set_any_finished(!nodes_.finished().empty());
  state.set_has_outsiders(history_.has_outsiders);
  state.set_silent_count(nodes_.silent().size());
  ListNodes(nodes_, nodes_.silent(), kSilentNodesListed, *state.mutable_silent());
  state.set_left_nodes(FirstRanges(nodes_.left(), kLeftRangesListed).ToString());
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
  history_ = {saved.has_outsiders(), {saved.participants().begin(), saved.participants().end()}};
  works_ = {saved.works().begin(), saved.works().end()};
  launch_id_ = saved.launch_id();
  return absl::OkStatus();
}

}  // namespace muster::core
