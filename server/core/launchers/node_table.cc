#include "server/core/launchers/node_table.h"

#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/message_text.h"

namespace muster::core {
namespace {

// Describing a set costs time in proportion to the hosts that it names.
constexpr size_t kNamedHostsMax = 256;

}  // namespace

NodeTable::NodeTable(Context& context, uint32_t count, absl::Duration lease,
                     std::function<void(uint32_t)> on_change)
    : context_(context), lease_(lease), on_change_(std::move(on_change)), nodes_(count) {
  for (uint32_t node_rank = 0; node_rank < count; ++node_rank) {
    nodes_[node_rank].heard = context.now;
    Classify(node_rank);
  }
  SetSilenceTimer();
}

void NodeTable::Update(uint32_t node_rank, const std::function<void(Node&)>& change) {
  Node& node = nodes_[node_rank];
  awaited_by_time_.erase({node.heard, node_rank});
  audible_by_time_.erase({node.heard, node_rank});
  change(node);
  const bool changed = Classify(node_rank);
  if (!silence_timer_.pending()) SetSilenceTimer();
  if (changed) on_change_(node_rank);
}

bool NodeTable::Classify(uint32_t node_rank) {
  bool changed = false;
  const auto assign = [node_rank, &changed](RankSet& set, bool belongs) {
    if (set.Contains(node_rank) == belongs) return;
    changed = true;
    belongs ? set.Add(RankSet::Of(node_rank)) : set.Remove(RankSet::Of(node_rank));
  };
  const Node& node = nodes_[node_rank];
  const bool finished = node.workers == v1::NodeReport::FINISHED;
  const bool left = node.leaving || (node.dead && !node.session);
  const bool running = node.workers == v1::NodeReport::RUNNING && !left;
  const bool in_contact = node.session && !node.silent && !left;
  const bool awaited = !left && !node.joining;
  assign(finished_, finished);
  assign(stopped_, node.workers == v1::NodeReport::STOPPED);
  assign(left_, left);
  assign(running_, running);
  assign(in_contact_, in_contact);
  assign(unfinished_in_contact_, in_contact && !finished);
  assign(working_, running && in_contact);
  assign(silent_, running && node.silent);
  assign(disconnected_, !node.session && !left);
  assign(unreported_, !node.first_rank && !left);
  assign(awaited_, awaited);
  assign(preparing_, in_contact && !running && !node.has_joined);
  if (awaited) awaited_by_time_.emplace(node.heard, node_rank);
  if (!node.silent && !left) audible_by_time_.emplace(node.heard, node_rank);
  return changed;
}

void NodeTable::SetSilenceTimer() {
  if (audible_by_time_.empty()) return;
  context_.AfterGrace(silence_timer_, audible_by_time_.begin()->first + lease_ - context_.now,
                      [this] { MarkSilentNodes(); });
}

void NodeTable::MarkSilentNodes() {
  while (!audible_by_time_.empty() && audible_by_time_.begin()->first + lease_ <= context_.now)
    Update(audible_by_time_.begin()->second, [](Node& node) { node.silent = true; });
  SetSilenceTimer();
}

std::string NodeTable::Describe(const RankSet& nodes) const {
  std::vector<std::string> hosts;
  if (nodes.size() <= kNamedHostsMax) {
    for (const int node_rank : nodes.ToVector()) {
      const std::string& host = nodes_[static_cast<size_t>(node_rank)].host;
      if (!host.empty()) hosts.push_back(host);
    }
  }
  if (hosts.empty()) return nodes.Describe("node");
  return absl::StrCat(nodes.Describe("node"), " (", Printable(FoldHosts(std::move(hosts))), ")");
}

}  // namespace muster::core
