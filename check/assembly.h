// The nodes of a check, who tell each other their results and carry on without those that vanish.
// The store gives every node the same diagnosis of a failed round, so all drop the same ones.
#pragma once

#include <map>
#include <set>
#include <string>

#include "base/error.h"
#include "muster/client.h"

namespace muster::check {

class Assembly {
 public:
  // `client` has joined, with one rank for each node.
  Assembly(Client& client, const Membership& me, absl::Duration timeout);

  // By node. Fails if this node has been dropped itself, or the store is lost.
  template <typename Message>
  absl::StatusOr<std::map<int, Message>> Share(const Message& mine) {
    MUSTER_ASSIGN_OR_RETURN(const auto values, ShareBytes(mine.SerializeAsString()));
    std::map<int, Message> messages;
    for (const auto& [node, bytes] : values) {
      if (messages[node].ParseFromString(bytes)) continue;
      return Failure("another node sent something that this muster cannot read")
          .Hint("run the same version of muster on every node");
    }
    return messages;
  }

  // Whether the store has lost any of `nodes`. It asks at most a few times a second.
  bool AnyLost(const std::vector<int>& nodes);

  const std::set<int>& present() const { return present_; }
  struct Absence {
    std::string host;
    // Such as "it was killed".
    std::string how;
  };
  const std::map<int, Absence>& vanished() const { return vanished_; }

 private:
  absl::StatusOr<std::map<int, std::string>> ShareBytes(const std::string& mine);

  Client& client_;
  const int me_;
  const absl::Duration timeout_;
  std::set<int> present_;
  std::map<int, Absence> vanished_;
  int steps_ = 0;
  absl::Time next_question_;
};

}  // namespace muster::check
