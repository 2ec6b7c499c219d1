// The options of `muster run` that concern the launcher: the program, its logs, restarts and
// timeouts. Those that say where the nodes meet are in discovery/rendezvous_config.h.
//
// These are plain values. Launch() owns a copy, which any thread may read once the launcher runs.
#pragma once

#include <unistd.h>

#include <csignal>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "launcher/agent/agent_config.h"

namespace muster::launcher {

// The streams of each worker to which --redirects or --tee applies. As in torchrun, 0 is neither, 1
// is stdout, 2 is stderr and 3 is both.
struct StreamChoice {
  static constexpr int kStdout = 1;
  static constexpr int kStderr = 2;

  bool Has(int local_rank, int stream) const {
    const auto it = by_local_rank.find(local_rank);
    return ((it == by_local_rank.end() ? others : it->second) & stream) != 0;
  }

  // The streams of the workers that `by_local_rank` does not list.
  int others = 0;
  std::map<int, int> by_local_rank;
};

struct LogOptions {
  // Empty means a new temporary folder. "/dev/null" means that no files are written.
  std::string folder;
  StreamChoice redirects;
  StreamChoice tee;
  std::string prefix = "[${role_name}${local_rank}]:";
  // The local ranks whose output reaches the console. Empty means all.
  std::set<int> shown;
  // The key is kStdout or kStderr. Under --tee, a line that contains any of these strings is also
  // written to a file that all the node's workers share.
  std::map<int, std::vector<std::string>> filters;
};

struct Program {
  enum class Kind { kScript, kModule, kExecutable };
  Kind kind = Kind::kScript;
  std::string name;
  std::vector<std::string> arguments;
  // The flag, such as "--local-rank", with which each worker is passed its local rank. If it is
  // empty, no such flag is passed.
  std::string local_rank_flag;
};

inline constexpr size_t kPreloadedModulesMax = 4096;

// Returns whether `name` is names joined by dots, such as "torch._dynamo".
bool IsModuleName(absl::string_view name);

struct Options {
  Program program;
  LogOptions logs;
  int workers = 1;
  int max_restarts = 0;
  RestartOptions restarts;
  // Under --check, how often a spare is checked again.
  absl::Duration check_interval = absl::Minutes(10);
  std::string role = "default";
  // The value of TORCHELASTIC_RUN_ID. If it is empty, the job's run id is used.
  std::string elastic_id;
  // The address that other nodes should try first to reach this one.
  std::optional<std::string> local_address;
  // The workers' MASTER_PORT. Unset means any free port.
  std::optional<int> master_port;
  // Whether another port will do if that one is in use. That is so where torchrun ignores the flag.
  bool master_port_may_change = false;
  // Whether rank 0 listens on MASTER_PORT itself, in place of the workers' store.
  bool rank_zero_hosts_store = false;
  // The workers' limit on open files. It is read here, before a store in this process raises it.
  uint64_t file_limit = static_cast<uint64_t>(sysconf(_SC_OPEN_MAX));
  bool virtual_local_rank = false;
  std::vector<int> stop_signals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  // How long to wait for the store and the other nodes, at each attempt.
  absl::Duration timeout = absl::Minutes(10);
  // How long an elastic rendezvous waits for more nodes once it has the minimum.
  absl::Duration last_call = absl::Seconds(30);
  // The time between asking workers to stop and killing them.
  absl::Duration grace = absl::Seconds(30);
  // Under --ssh, how much later than another launcher this one may get the same stop signal.
  absl::Duration signal_skew = absl::ZeroDuration();
  WatchOptions watch;
  // The modules of --preload. An empty list stands for `auto`.
  std::optional<std::vector<std::string>> preload;
};

}  // namespace muster::launcher
