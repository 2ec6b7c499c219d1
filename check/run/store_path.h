// Tests whether large packets pass between a node and the store. Where they do not, the first large
// message blocks the node's connection, and the node would seem to have vanished even if the fault
// were at the store's host. So a node tries one on a second connection first. If that is blocked,
// the node leaves its identity in a key for the others to report, and leaves the check.
//
// Only the thread that runs the check calls these. The large message is sent on a thread of its
// own, which ends before the call returns.
#pragma once

#include <map>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/credentials.h"
#include "check/common/check.pb.h"
#include "muster/client.h"

namespace muster::check {

// Returns an error if small packets pass between this node and the store while large ones do not.
// The caller must then close `member`. A test that cannot be made counts as passed.
absl::Status TestPathToStore(Client& member, const Membership& me, const Inventory& identity,
                             const Credentials& credentials);

// Returns the identities of the nodes that have failed that test, keyed by node rank.
absl::StatusOr<std::map<int, Inventory>> FetchBlockedNodes(Client& member, const Membership& me);

}  // namespace muster::check
