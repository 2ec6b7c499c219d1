// Finds out whether nodes that this one meets under a translated address can be reached at their
// own. NCCL and gloo announce a node's own address, so they fail behind NAT, unless that is routed
// too, as a cloud's private addresses are.
//
// A Leader or a Follower owns it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "launcher/agent/context.h"
#include "launcher/agent/events.h"

namespace muster::launcher {

class NatChecker {
 public:
  explicit NatChecker(Context& context) : context_(context) {}

  // Calls `host` on `port` at each of its own addresses, unless `met_at` is one of those. Its own
  // are `addresses` without `outer_address`.
  void Check(const std::string& host, const std::string& met_at,
             const google::protobuf::RepeatedPtrField<std::string>& addresses,
             const std::string& outer_address, uint32_t port);
  // Takes any event, and ignores those that are not for it.
  void On(const Event& event);
  // Returns whether every call has ended or run out of time.
  bool IsOver();
  // Returns the warning, once, if some node could not be reached. Call it when the calls are over.
  std::optional<Error> TakeWarning();
  void CloseLinks();

 private:
  struct Target {
    std::string host;
    std::string met_at;
    std::string own_address;
    bool is_reached = false;
  };

  Context& context_;
  std::vector<Target> targets_;
  // The calls that are under way, each with the index of its target.
  std::map<uint64_t, size_t> links_;
  absl::Time deadline_;
};

}  // namespace muster::launcher
