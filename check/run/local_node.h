// Carries out the judging node's instructions on this node: it probes the node, dials others, and
// runs workers. RunCheck() owns it, and only the thread that runs the check uses it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/rank_set.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/run/echo_server.h"
#include "check/run/progress_line.h"
#include "check/run/test_spec.h"
#include "muster/client.h"

namespace muster::check {

class LocalNode {
 public:
  // `client` must have just joined with `join`. The references must outlive this object.
  LocalNode(Client& client, const JoinOptions& join, const Options& options, absl::Time started);
  ~LocalNode() { progress_.Show(""); }

  // A failed probe or test is not an error. An error means that this node cannot go on.
  absl::StatusOr<Response> CarryOut(const Instruction& instruction);
  // Removes the job of the last test's workers, which would only clutter `muster status`, if this
  // was that test's first node. Call it only once all of that test's nodes have responded.
  void RemoveLastTestJob();

  const Inventory& inventory() const { return inventory_; }

 private:
  absl::Status Identify();
  absl::Status AddProbes();
  // If the workers cannot be started, or another node of the test is lost, the result holds that as
  // a worker's failure.
  absl::StatusOr<NodeResult> RunTest(const Instruction& instruction);
  // Returns whether the store has lost any of `nodes`. It asks the store at most every 400 ms, and
  // returns false in between. It also returns true if this node's client has been closed.
  bool AnyLost(const RankSet& nodes);

  Client& client_;
  const JoinOptions& join_;
  const Options& options_;
  const Membership me_;
  const ProgressLine progress_;
  // The wall clock just after the rendezvous, in seconds since the Unix epoch.
  const double clock_;
  std::unique_ptr<EchoServer> echo_server_;
  Inventory inventory_;
  // The error counters from before the tests of --deep.
  std::vector<Counters> counters_;
  std::optional<TestSpec> test_to_remove_;
  bool knows_backend_ = false;
  absl::Time next_poll_;
};

}  // namespace muster::check
