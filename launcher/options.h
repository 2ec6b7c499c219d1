// What `muster run` was asked to do.
#pragma once

#include <csignal>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/text.h"

namespace muster::launcher {

// Which of each worker's streams something applies to, as torchrun counts them.
struct StreamChoice {
  static constexpr int kStdout = 1;
  static constexpr int kStderr = 2;

  bool Has(int local_rank, int stream) const {
    const auto it = by_local_rank.find(local_rank);
    return ((it == by_local_rank.end() ? others : it->second) & stream) != 0;
  }

  int others = 0;
  std::map<int, int> by_local_rank;
};

struct LogOptions {
  // Empty means a new temporary folder, and /dev/null no files.
  std::string folder;
  StreamChoice redirects;
  StreamChoice tee;
  std::string prefix = "[${role_name}${local_rank}]:";
  // The local ranks that reach the console. Empty means all.
  std::set<int> shown;
  // By stream: teed lines that hold any of these also go to a file that all ranks share.
  std::map<int, std::vector<std::string>> filters;
};

struct Program {
  enum class Kind { kScript, kModule, kExecutable };
  Kind kind = Kind::kScript;
  std::string name;
  std::vector<std::string> arguments;
  // Such as "--local-rank", to be passed with the worker's local rank. May be empty.
  std::string local_rank_flag;
};

struct Options {
  Program program;
  LogOptions logs;
  int workers = 1;
  int max_restarts = 0;
  std::string role = "default";
  // For TORCHELASTIC_RUN_ID. Launch() sets it, and leaves it empty to mean the run id.
  std::string elastic_id;
  // The address to offer peers before any other.
  std::optional<std::string> local_address;
  // The port that workers get. Unset means any.
  std::optional<int> master_port;
  bool virtual_local_rank = false;
  std::vector<int> stop_signals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  // For the store and the other nodes, at each attempt.
  absl::Duration timeout = absl::Minutes(10);
  absl::Duration last_call = absl::Seconds(30);
  // Between asking workers to stop and killing them.
  absl::Duration grace = absl::Seconds(30);
  // Other launchers must show it to call this one. They learn it through the store.
  std::string peer_secret = RandomHex(32);
};

}  // namespace muster::launcher
