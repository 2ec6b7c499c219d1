// Tests TCP connectivity between nodes by dialling their EchoServers. A dial checks that the
// connection succeeds, that the right node answers, and that large packets pass unchanged.
//
// Only the thread that runs the check calls this. The dials run on threads of their own, which end
// before the call returns.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "check/common/check.pb.h"
#include "check/run/node_group.h"
#include "muster/client.h"

namespace muster::check {

// Returns the greeting that the EchoServer of `node` sends during this check.
std::string GreetingOf(const Membership& me, int node);

// Dials all of `targets` at once, and returns every node's failures, keyed by the dialling node's
// rank. Every node of `group` must call this, even one with no targets. `inventories` is indexed by
// node rank. An error comes from NodeGroup::AllGather().
absl::StatusOr<std::map<int, DialFailures>> DialAndGather(NodeGroup& group, const Membership& me,
                                                          const std::vector<Inventory>& inventories,
                                                          const std::set<int>& targets);

}  // namespace muster::check
