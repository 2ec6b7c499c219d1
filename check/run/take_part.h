// How the nodes of a check work together. The first node that is present judges, and no node is
// sent another's results, so each step costs every other node a fixed number of bytes:
//
//   1. Each node leaves its Response in a key, and all meet at a barrier.
//   2. The judge reads the responses, and leaves each node's next Instruction in a key.
//   3. The judge broadcasts a Decision, and each node reads its instruction and carries it out.
//
// If the broadcast fails because a node is lost, nobody has acted on the instructions. That node
// then counts as lost before it responded, and the first node that remains judges the check again
// from the responses of all the steps, which stay in the store until the end. So the loss of the
// judge gives the same verdict as the loss of any other node.
//
// The caller owns the client. The functions block the thread that runs the check.
#pragma once

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "check/common/check.pb.h"
#include "check/plan/nodes.h"
#include "muster/client.h"

namespace muster::check {

// What one node does in a check.
struct Role {
  // Carries out an instruction. The first is always `identify`. An error takes the node out of the
  // check.
  std::function<absl::StatusOr<Response>(const Instruction&)> carry_out;
  // Calls JudgeNodes(). It may be called on any node, and more than once.
  std::function<absl::StatusOr<Report>(Nodes&)> judge;
  // A node that takes longer than this for an instruction is dropped.
  absl::Duration timeout;
  // Whether this node needs the whole report, whose size grows with the number of nodes.
  bool wants_report = false;
  // If set, the judge calls it with the report that the nodes have agreed on, before any of them
  // finishes. If that node is lost meanwhile, the next one calls it.
  std::function<void(const Report&)> publish = nullptr;
};

struct CheckResult {
  Summary summary;
  // It is set on the node that judged, and on those that wanted it.
  std::optional<Report> report = std::nullopt;
  bool has_judged = false;
  // Set on one node, once the others have finished with the store. That node should call
  // DeleteStepKeys().
  bool cleans_up = false;
};

// Takes this node through the check. `client` must have joined with one rank for each node, and
// should have the role's timeout as its own.
absl::StatusOr<CheckResult> TakePart(Client& client, const Role& role);

// Deletes the keys that the checks in `client`'s job have written, which include those of checks
// that were interrupted. `client` must see the keys of all attempts.
absl::Status DeleteStepKeys(Client& client);

}  // namespace muster::check
