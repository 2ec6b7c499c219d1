// `muster check` on one node: gathers the job's nodes at their store, and runs the check with them.
// The pre-flight in preflight.h gathers its nodes with the same helpers.
//
// The command calls these on its main thread, and owns the locator.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/socket.h"
#include "check/common/check.pb.h"
#include "check/common/options.h"
#include "check/run/run_check.h"
#include "discovery/store_locator.h"
#include "muster/client.h"

namespace muster::check {

// Waits for the job's nodes, checks them, and returns the verdict. After `timeout` it checks those
// that have arrived.
absl::StatusOr<NodeVerdict> CheckNodes(discovery::StoreLocator& locator, const Options& options,
                                       absl::Duration timeout);

// Returns a client for the check of the locator's job. The check runs as a separate job, named by
// CheckJobName().
absl::StatusOr<Client> ConnectForCheck(discovery::StoreLocator& locator, const Options& options,
                                       const Deadline& deadline);

// Calls WithdrawVerdict() for a node that has yet to join, and so may never reach a verdict.
void WithdrawVerdictBeforeJoin(const Client& client, const discovery::RendezvousConfig& config);

// If `status` says that a store which a node hosted has gone, gives it a hint that fits.
absl::Status ExplainLostStore(const absl::Status& status,
                              const discovery::RendezvousConfig& config);

// Returns the options with which each node joins the check's job.
JoinOptions JoinOptionsOfCheck(const discovery::RendezvousConfig& config, const Options& options);

// Returns the time left, rounded up, since whole seconds read better in a diagnosis.
absl::Duration WholeSecondsUntil(absl::Time deadline);

}  // namespace muster::check
