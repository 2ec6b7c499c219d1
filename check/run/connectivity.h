// Tests TCP connectivity between nodes by dialling their EchoServers. A dial checks that the
// connection succeeds, that the right node answers, and that large packets pass unchanged.
//
// Only the thread that runs the check calls this. The dials run on threads of their own, which end
// before the call returns.
#pragma once

#include <string>

#include "check/common/check.pb.h"
#include "muster/client.h"

namespace muster::check {

// Returns the greeting that the EchoServer of `node` sends during this check.
std::string GreetingOf(const Membership& me, int node);

// Dials all the nodes of `list` at once, and returns the failures in node-rank order. `own` is this
// node's inventory.
DialFailures DialNodes(const Membership& me, const Inventory& own, const DialList& list);

}  // namespace muster::check
