// What the store knows of each node in one attempt of `muster run`: whether it is in contact, what
// has become of its workers, and until when it may hold a lease.
//
// A Run owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/rank_set.h"
#include "server/core/common/context.h"

namespace muster::core {

class NodeTable {
 public:
  struct Node {
    // These four are unknown until the node has reported to this store.
    std::string host;
    std::vector<std::string> addresses;
    v1::NodeContact contact;
    std::optional<uint32_t> first_rank;
    // The serial of its launcher's session while that is connected.
    std::optional<uint64_t> session;
    // When the store last heard from it. For a node that has not reported, this is when the table
    // was made, since an earlier store may have renewed its lease until then.
    absl::Time heard;
    // The store has not heard from it for a whole lease.
    bool silent = false;
    v1::NodeReport::Workers workers = v1::NodeReport::RUNNING;
    // It, or its keeper, has said that it takes part in no later attempt.
    bool leaving = false;
    // Another node has found it dead. That counts only while it is not connected.
    bool dead = false;
    // It is waiting to join the next attempt.
    bool joining = false;
    // It has done so at some time.
    bool has_joined = false;
  };

  // `on_change` is called after a node has moved into or out of one of the sets below.
  NodeTable(Context& context, uint32_t count, absl::Duration lease,
            std::function<void(uint32_t node_rank)> on_change);
  NodeTable(const NodeTable&) = delete;
  NodeTable& operator=(const NodeTable&) = delete;

  uint32_t size() const { return static_cast<uint32_t>(nodes_.size()); }
  const Node& operator[](uint32_t node_rank) const { return nodes_[node_rank]; }
  // Lets `change` alter a node, and brings the sets up to date.
  void Update(uint32_t node_rank, const std::function<void(Node&)>& change);

  const RankSet& finished() const { return finished_; }
  const RankSet& stopped() const { return stopped_; }
  // The nodes that are leaving or dead.
  const RankSet& left() const { return left_; }
  // The nodes whose workers may still run: they have not finished, stopped or left.
  const RankSet& running() const { return running_; }
  // The nodes that are connected and not silent, and those among them that have not finished.
  const RankSet& in_contact() const { return in_contact_; }
  const RankSet& unfinished_in_contact() const { return unfinished_in_contact_; }
  // The running nodes that are in contact, and those that are silent.
  const RankSet& working() const { return working_; }
  const RankSet& silent() const { return silent_; }
  // The nodes that are not connected and have not left.
  const RankSet& disconnected() const { return disconnected_; }
  // The nodes that have not reported to this store and have not left.
  const RankSet& unreported() const { return unreported_; }
  // The nodes that have neither left nor asked to join the next attempt.
  const RankSet& awaited() const { return awaited_; }
  // The nodes that are in contact and whose workers are gone, but that have yet to ask to join.
  const RankSet& preparing() const { return preparing_; }
  // Returns when the store last heard from any awaited node. There must be one.
  absl::Time LastHeardOfAwaited() const { return awaited_by_time_.rbegin()->first; }

  // Returns text such as "nodes 0-1 (gpu-[01-02])".
  std::string Describe(const RankSet& nodes) const;

 private:
  using ByTime = std::set<std::pair<absl::Time, uint32_t>>;

  // Returns whether the node's place in any set has changed.
  bool Classify(uint32_t node_rank);
  void MarkSilentNodes();
  void SetSilenceTimer();

  Context& context_;
  const absl::Duration lease_;
  const std::function<void(uint32_t)> on_change_;
  std::vector<Node> nodes_;
  RankSet finished_;
  RankSet stopped_;
  RankSet left_;
  RankSet running_;
  RankSet in_contact_;
  RankSet unfinished_in_contact_;
  RankSet working_;
  RankSet silent_;
  RankSet disconnected_;
  RankSet unreported_;
  RankSet awaited_;
  RankSet preparing_;
  // The awaited nodes, and the nodes that are not silent, by when they were last heard.
  ByTime awaited_by_time_;
  ByTime audible_by_time_;
  Timer silence_timer_;
};

}  // namespace muster::core
