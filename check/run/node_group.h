// The nodes of a check, which meet at the store's collectives and carry on without any node that is
// lost. The store gives every node the same diagnosis of a failed collective, so all of them drop
// the same nodes. Every node that is present must make the same sequence of calls.
//
// TakePart() owns the group, and only the thread that runs the check uses it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "check/plan/nodes.h"
#include "muster/client.h"

namespace muster::check {

class NodeGroup {
 public:
  // `client` must have joined with one rank for each node, and must outlive the group.
  NodeGroup(Client& client, const Membership& me);

  // These two drop the nodes that are lost or do not come within `timeout`. They fail if the others
  // have dropped this node, or if the store is lost.
  absl::Status Meet(absl::Duration timeout);
  // Returns the first node's `value`, or nullopt if any node had to be dropped.
  absl::StatusOr<std::optional<std::string>> HearFirst(const std::string& value,
                                                       absl::Duration timeout);

  // The ranks of the nodes that have not been dropped, and the lowest of them.
  const std::set<int>& present() const { return present_; }
  int first() const { return *present_.begin(); }
  // The other nodes with their ranks, in the order in which they were dropped.
  const std::vector<std::pair<int, LostNode>>& lost() const { return lost_; }

 private:
  std::string NextName();
  CollectiveOptions AmongPresent(absl::Duration timeout) const;
  // Drops the nodes that a collective's `error` names. Fails if that is none, or this one.
  absl::Status DropMissing(const absl::Status& error, absl::Duration timeout);

  Client& client_;
  const int me_;
  std::set<int> present_;
  std::vector<std::pair<int, LostNode>> lost_;
  int collectives_ = 0;
};

}  // namespace muster::check
