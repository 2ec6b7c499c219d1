#include "check/check_nodes.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_identity.h"
#include "base/host_ranges.h"
#include "base/time.h"
#include "check/run/run_check.h"

namespace muster::check {

absl::StatusOr<Client> ConnectForCheck(discovery::StoreLocator& locator, const std::string& job,
                                       const Deadline& deadline) {
  // It is normal for nodes to wait for each other's tests between rounds, so no progress is printed
  // for collectives.
  return locator.Connect(CheckJobName(job), deadline, /*quiet_collectives=*/true);
}

JoinOptions JoinOptionsOfCheck(const discovery::RendezvousConfig& config, const Options& options) {
  JoinOptions join;
  join.sized_in_nodes = true;
  join.world_size = config.nodes_max;
  join.world_size_source = config.nodes_source;
  join.hosts = FoldHostsInOrder(config.hosts);
  join.listed_as = FindOwnEntries(config.hosts);
  return RequireSameOptions(join, options);
}

absl::Duration WholeSecondsUntil(absl::Time deadline) {
  return absl::Ceil(Until(deadline), absl::Seconds(1));
}

absl::StatusOr<NodeVerdict> CheckNodes(discovery::StoreLocator& locator, const Options& options,
                                       absl::Duration timeout) {
  const discovery::RendezvousConfig& config = locator.config();
  const Deadline deadline = {Now() + timeout};
  JoinOptions join = JoinOptionsOfCheck(config, options);
  join.best_effort = true;
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(Client client, ConnectForCheck(locator, config.job, deadline));
    join.timeout = std::min(WholeSecondsUntil(deadline.time), timeout);
    // A node joins before it queries its GPUs, so that one with a stuck driver is not reported as
    // absent.
    const absl::Status joined = client.Join(join).status();
    if (joined.ok()) return RunCheck(client, config.job, join, config.hosts, options);
    if (!discovery::StoreWentAway(joined) || deadline.Passed()) return joined;
  }
}

}  // namespace muster::check
