// The nodes of a check. They exchange results through the store, and carry on without any node that
// is lost. The store gives every node the same diagnosis of a failed all-gather, so all of them
// drop the same nodes.
//
// RunCheck() owns the group, and only the thread that runs the check uses it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/error.h"
#include "muster/client.h"

namespace muster::check {

class NodeGroup {
 public:
  // `client` must have joined with one rank for each node, and must outlive the group. A node that
  // does not reach an all-gather within `timeout` is dropped.
  NodeGroup(Client& client, const Membership& me, absl::Duration timeout);

  // Sends `value` to every node that is still present, and returns all of their values, keyed by
  // node rank. Every such node must make the same sequence of calls. Fails if the others have
  // dropped this node, or if the store is lost.
  template <typename Message>
  absl::StatusOr<std::map<int, Message>> AllGather(const Message& value) {
    MUSTER_ASSIGN_OR_RETURN(const auto values, AllGatherBytes(value.SerializeAsString()));
    std::map<int, Message> messages;
    for (const auto& [node, bytes] : values) {
      if (messages[node].ParseFromString(bytes)) continue;
      return Failure("another node sent something that this muster cannot read")
          .Hint("run the same version of muster on every node");
    }
    return messages;
  }

  // Returns whether the store has lost any of `nodes`. It asks the store at most every 400 ms, and
  // returns false in between. It also returns true if this node's client has been closed.
  bool AnyLost(const std::vector<int>& nodes);

  // The ranks of the nodes that have not been dropped.
  const std::set<int>& present() const { return present_; }
  struct LostNode {
    std::string host;
    // Why it was dropped, such as "it gave no result within 2m".
    std::string reason;
  };
  // The nodes that have been dropped, keyed by node rank.
  const std::map<int, LostNode>& lost() const { return lost_; }

 private:
  absl::StatusOr<std::map<int, std::string>> AllGatherBytes(const std::string& value);

  Client& client_;
  const int me_;
  const absl::Duration timeout_;
  std::set<int> present_;
  std::map<int, LostNode> lost_;
  int steps_ = 0;
  absl::Time next_poll_;
};

}  // namespace muster::check
