// What an Agent is told once, when it is made. These are plain values.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "launcher/agent/peer.pb.h"
#include "muster/v1/store.pb.h"

namespace muster::launcher {

enum class StoreKind {
  // `muster serve`, which may come back after any outage.
  kServed,
  // One of the job's nodes hosts it, and no other can.
  kHosted,
  // One of the job's nodes hosts it, and another takes over if that node goes.
  kMovable,
};

// The flags --no-watch, --stall-warning and --hang-timeout.
struct WatchOptions {
  bool enabled = true;
  absl::Duration stall_warning = absl::Seconds(30);
  absl::Duration hang_timeout = absl::InfiniteDuration();
};

// The flags --restart-delay-cap, --refill-restarts-after and --fatal-exit-codes.
struct RestartOptions {
  absl::Duration delay_cap = absl::Minutes(1);
  absl::Duration refill_after = absl::InfiniteDuration();
  std::set<int> fatal_exit_codes = {};
};

struct AgentConfig {
  // Returns whether the job can never have more than this one node.
  bool is_alone() const { return join.world().max() == 1; }

  std::string job;
  // If this is not empty and another launch is using `job`, this one runs under this name instead.
  std::string fallback_job;
  StoreKind store_kind = StoreKind::kServed;
  // The join for the first attempt, without its timeout. Its `launcher` has only `stated`.
  v1::JoinRequest join;
  // This node. Its addresses are those that the user gave, and the rest are added on connecting.
  NodeInfo node;
  // In a job of one node: the MASTER_ADDR that the user gave, unless it is to be on loopback.
  std::string master_address;
  // Other launchers must send this when they call this one. They learn it through the store.
  std::string secret;
  // What the scheduler calls this launch of the job, or the empty string.
  std::string launch_id;
  // The script's name, for messages.
  std::string program;
  uint32_t max_restarts = 0;
  RestartOptions restarts;
  // Set under --check: how often this node is checked while it waits as a spare.
  std::optional<absl::Duration> check_interval;
  // How long to wait for the store and the other nodes, at each attempt.
  absl::Duration timeout = absl::Minutes(10);
  // The time between asking workers to stop and killing them.
  absl::Duration grace = absl::Seconds(30);
  // Where every launcher is sent the same stop signal: how much later than another this one may get
  // it. It waits that long for its own before it stops its workers for another's.
  absl::Duration signal_skew = absl::ZeroDuration();
  WatchOptions watch;
  // The node came too late for the check of the job's nodes, and must pass one by itself.
  bool is_unchecked = false;
  // The node has failed the check of the job's nodes, and only waits for the job's result.
  bool is_left_out = false;
  // Whether a node that fails its check waits for the job's result, rather than exit at once.
  bool stays_if_left_out = false;
  // Whether to take any free node rank if another node has the one in `join`.
  bool node_rank_may_repeat = false;
  // How long the launcher had been running when the agent was made.
  absl::Duration age = absl::ZeroDuration();
  // Whether to tell the user how to reach a store that this node hosts.
  bool announces_store = false;
  // Whether the kernel kills every other process when this one exits, as in a container.
  bool is_first_process = false;
};

}  // namespace muster::launcher
