#include "check/check_nodes.h"

#include <algorithm>

#include "base/error.h"
#include "base/host_identity.h"
#include "base/host_ranges.h"
#include "base/time.h"
#include "check/run/run_check.h"

namespace muster::check {
namespace {

constexpr absl::Duration kReconnectTime = absl::Seconds(5);

}  // namespace

absl::StatusOr<Client> ConnectForCheck(discovery::StoreLocator& locator, const Options& options,
                                       const Deadline& deadline) {
  const std::string job = CheckJobName(locator.config().job);
  // The locator's own client has the default timeout, so it only finds the store.
  MUSTER_ASSIGN_OR_RETURN(Client finder, locator.Connect(job, deadline));
  ClientOptions client_options = locator.OptionsFor(finder.address(), job);
  finder.Close();
  client_options.timeout = StepTimeout(options);
  // It is normal for nodes to wait for each other's tests between rounds, so no progress is printed
  // for collectives.
  client_options.quiet_collectives = true;
  MUSTER_ASSIGN_OR_RETURN(Client client, Client::Create(client_options));
  // If the store has just gone, the join says so.
  client.AwaitStore(std::min(Until(deadline.time), kReconnectTime)).IgnoreError();
  return client;
}

void WithdrawVerdictBeforeJoin(const Client& client, const discovery::RendezvousConfig& config) {
  // A store that a node hosts lets a node without a token do nothing but join.
  if (config.hosted_by_node() && client.TokenFor(config.job).value_or("none") == "none") return;
  WithdrawVerdict(client, config.job, config.credentials);
}

absl::Status ExplainLostStore(const absl::Status& status,
                              const discovery::RendezvousConfig& config) {
  if (!config.hosted_by_node() || !absl::IsUnavailable(status)) return status;
  return Error(status).Hint(
      "the node that hosted the store has stopped or is cut off; see its output, and run the check "
      "again");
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
    MUSTER_ASSIGN_OR_RETURN(Client client, ConnectForCheck(locator, options, deadline));
    WithdrawVerdictBeforeJoin(client, config);
    join.timeout = std::min(WholeSecondsUntil(deadline.time), timeout);
    // A node joins before it queries its GPUs, so that one with a stuck driver is not reported as
    // absent.
    const absl::Status joined = client.Join(join).status();
    if (joined.ok()) {
      absl::StatusOr<NodeVerdict> verdict =
          RunCheck(client, config.job, join, config.hosts, options);
      return verdict.ok() ? verdict : ExplainLostStore(verdict.status(), config);
    }
    if (!discovery::StoreWentAway(joined) || deadline.Passed())
      return ExplainLostStore(joined, config);
  }
}

}  // namespace muster::check
