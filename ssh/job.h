// What a command with --ssh asks of its hosts, and what has become of each. These are plain values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "ssh/ssh.pb.h"

namespace muster::ssh {

struct Job {
  // The entries of --hosts, each a [USER@]HOST. A host is known by its index here.
  std::vector<std::string> logins;
  std::string name;
  // The token of the job's nodes, and that of a host which may start the job's store.
  std::string token;
  std::string store_token;
  // The user's --addr. Without it, one of the hosts starts the store.
  std::optional<std::string> address;
  // A check tests all the hosts that can take part, so its range is from one to all of them.
  bool is_check = false;
  int nodes_min = 1;
  int nodes_max = 1;
  // How long one login may take, how long a connection may be silent, and how long workers get to
  // stop.
  absl::Duration login_time;
  absl::Duration silence_limit;
  absl::Duration grace;
  std::vector<int> stop_signals;
  Prepare prepare;
};

struct HostOutcome {
  bool was_started = false;
  // Whether it was told to stop because the job could not go on without another host.
  bool was_stopped = false;
  std::optional<TaskResult> result;
  // Why it has no result, if that is its own doing or its connection's. It does not name the host.
  absl::Status failure;
};

struct Outcome {
  std::vector<HostOutcome> hosts;
  // Why nothing was started, if no one host is the reason.
  absl::Status refusal;
  // The host after whose failure the job could not go on.
  std::optional<size_t> decisive_host;
  // The first signal with which the user stopped the job, or zero.
  int stop_signal = 0;
};

}  // namespace muster::ssh
