// The pre-flight of `muster run --check`: checks the job's nodes before its first attempt, and
// decides whether this node takes part. The launcher calls it once, on its main thread. Later
// checks of this node alone are processes of their own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/socket.h"
#include "check/common/options.h"
#include "discovery/store_locator.h"

namespace muster::check {

struct PreflightVerdict {
  // This node's number of GPUs. It is unset if the node came too late, and has not been checked.
  std::optional<int> gpus = std::nullopt;
  // Whether the node failed, and is to wait for the job's result without taking part.
  bool is_left_out = false;
};

// Runs the check and prints its report. Fails if this node should stay out of the job, or if too
// few nodes are fit for it. `last_call` and `join_timeout` are the launcher's. A node that fails
// but hosts the store returns only once the other nodes are done with that store.
//
// Under RendezvousConfig::stays_if_left_out, a node that fails gets `is_left_out` instead.
absl::StatusOr<PreflightVerdict> CheckBeforeRun(const Options& options, absl::Duration last_call,
                                                absl::Duration join_timeout,
                                                discovery::StoreLocator& locator,
                                                const Deadline& deadline);

// The hidden subcommand that checks this node by itself. launcher/runtime/node_checker.h says what
// it takes and prints.
inline constexpr const char* kCheckAloneCommand = "check-alone";
std::vector<std::string> CommandToCheckAlone(const Options& options, bool single_node_job);
absl::Status CheckAlone(const std::vector<std::string>& arguments);

}  // namespace muster::check
