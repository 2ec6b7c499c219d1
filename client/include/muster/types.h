// The values that muster::Client takes and returns.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace muster {

// Unset means ClientOptions::timeout. Zero means "do not wait".
using Timeout = std::optional<absl::Duration>;

struct ClientOptions {
  // "host" or "host:port". Empty means MUSTER_ADDR, else this host.
  std::string address = {};
  // Empty means MUSTER_JOB, else Slurm's job and step, else "default". With a job's token, the last
  // two are "NAME/slurm-..." and "NAME".
  std::string job = {};
  // For each call that is given none. It covers reaching the store as well.
  absl::Duration timeout = absl::Minutes(5);
  // Told why a call is taking long, on the calling thread. Empty prints to stderr.
  std::function<void(const std::string& text)> on_progress = nullptr;

  // Empty means MUSTER_TOKEN, else the user's token file if there is one. "none" means no token.
  // A client that has a token uses only a store that proves that it has the same.
  std::string token = {};
  // Paths of PEM files. Empty means MUSTER_TLS_CA, MUSTER_TLS_CERT and MUSTER_TLS_KEY. The first
  // turns TLS on, and holds the authority that vouches for the store; the others are for mutual
  // TLS.
  std::string tls_ca = {};
  std::string tls_cert = {};
  std::string tls_key = {};

  // A worker, or a client that has joined, does not see the keys that the workers of other attempts
  // wrote. This, or MUSTER_ALL_ATTEMPTS=1, makes it see them.
  bool all_attempts = false;
  // The program and its arguments. In an unnamed job at `muster serve`, processes meet only if
  // these and their users match, but for an argument that is each one's own rank. Unset means this
  // process's, and empty matches any.
  std::optional<std::vector<std::string>> command = std::nullopt;
  // For a launcher that has no token in common with the node that hosts the store: use that store
  // although it proves nothing, and ask to join as a node.
  bool may_apply = false;
  // For a program whose ranks wait for each other as a matter of course: `on_progress` is not told
  // which ranks a collective is waiting for. It is still told if the store cannot be reached.
  bool quiet_collectives = false;
  // Where `token` came from, such as a flag's name, for errors.
  std::string token_source = {};
  // Turns TLS off, whatever the three paths above and their variables say.
  bool without_tls = false;
};

// A running attempt's roster, from which a store that has forgotten it can be told.
struct Roster {
  struct Node {
    std::string host;
    int rank_count = 0;
  };
  uint64_t attempt = 0;
  std::string run_id;
  int restart_count = 0;
  // By node rank.
  std::vector<Node> nodes;
};

// With nothing set, Join() follows the environment: under `muster run` it acts for the worker's
// rank, and otherwise it asks for RANK in a world of WORLD_SIZE, where those are set.
struct JoinOptions {
  // The number of ranks, or of nodes if `sized_in_nodes`. The store's default applies if neither
  // this nor WORLD_SIZE is set.
  std::optional<int> world_size = std::nullopt;
  // The first rank wanted, or the node rank if `sized_in_nodes`. The store assigns one if neither
  // this nor RANK is set.
  std::optional<int> rank = std::nullopt;
  Timeout timeout = std::nullopt;

  // How many consecutive ranks this process holds, as a launcher does for its workers.
  int rank_count = 1;
  // Whether each member is a node, whatever its rank count. The environment is then not consulted.
  bool sized_in_nodes = false;
  // Makes the world elastic: its roster closes at `world_size`, or `last_call` after this many.
  std::optional<int> world_size_min = std::nullopt;
  absl::Duration last_call = absl::Seconds(30);
  // The flag or variable that gave `world_size`, for errors.
  std::string world_size_source = {};

  // The hosts expected, so that errors can name those that are missing.
  std::vector<std::string> hosts = {};
  // Settings that must be equal on all the members that state them.
  std::map<std::string, std::string> agree = {};
  // Stands for what this member would run. A spare is told that the run finished only if one of its
  // members had the same.
  std::string work = {};
  // How long the next roster waits for this member once its attempt has ended.
  absl::Duration hold_place = absl::ZeroDuration();
  // Fail, rather than wait on, when another process is refused for contradicting this roster.
  bool fail_on_conflict = false;
  // At the timeout, close the roster with whoever has come.
  bool best_effort = false;
  // For a launcher, whose workers can carry on without it. If its connection ends it is listed as
  // lost, but keeps its place until a peer ends the attempt. If it waits as a spare and the run
  // finishes, Join() fails as kOutOfRange.
  bool supervises = false;
  // For a launcher with a new client: takes back its place, at node rank `rank`, without waiting.
  std::optional<Roster> restore = std::nullopt;
  // How many of `world_size` are beyond the size that the user gave. Errors leave them out.
  int spares = 0;
};

struct Membership {
  // This process holds `rank_count` ranks, from `rank` on.
  int rank = 0;
  int rank_count = 0;
  int world_size = 0;
  int local_rank = 0;
  int local_world_size = 0;
  int node_rank = 0;
  int node_count = 0;

  // Counts the job's rosters from 1.
  uint64_t attempt = 0;
  // The same through restarts, and safe as a folder name.
  std::string run_id;
  int restart_count = 0;

  // Rank 0's host name, and the IP addresses at which it may be reached, likeliest first.
  std::string leader_host;
  std::vector<std::string> leader_addresses;
};

// Lets a process that has not joined take part in a collective. Guests meet only other guests.
struct Guest {
  int rank = 0;
  // Zero means the store's default.
  int world_size = 0;
  // The flag or variable that gave `world_size`, for errors.
  std::string world_size_source = {};
};

struct CollectiveOptions {
  Timeout timeout = std::nullopt;
  // The ranks that take part. Empty means all.
  std::vector<int> group = {};
  // Whose value Broadcast() spreads. Unset means the lowest rank that takes part.
  std::optional<int> root = std::nullopt;
  std::optional<Guest> guest = std::nullopt;
};

struct CompareSetResult {
  bool written = false;
  // What the key holds now. Unset if it does not exist.
  std::optional<std::string> value;
};

// Ranks of which the same is known.
struct RankReport {
  enum class Presence { kAlive, kExited, kLost, kNotSeen, kWithdrawn };

  // Empty where only the host is known.
  std::vector<int> ranks;
  Presence presence = Presence::kNotSeen;
  std::vector<std::string> hosts;
  // Set where the report is about a single process.
  int pid = 0;
  std::vector<std::string> addresses;
  // Such as "rank 17 (gpu-03, pid 4121) is alive but waiting at barrier `load`".
  std::string text;
};

struct Ending {
  enum class Outcome { kFinished, kFailed, kResized };

  Outcome outcome = Outcome::kFailed;
  // One line.
  std::string cause = {};
  // Further lines, such as a worker's last output.
  std::vector<std::string> details = {};
  // No attempt of this run will follow.
  bool last = false;
  // Set by the store, when it has lost touch with every member that had not exited.
  bool abandoned = false;
};

struct AttemptState {
  uint64_t number = 0;
  // Rises when any of the following changes.
  uint64_t version = 0;
  // Unset while the attempt runs.
  std::optional<Ending> ending;
  std::vector<RankReport> lost;
  // Processes that wait for the next attempt.
  int queued = 0;
  // What a member last gave to SetNotice().
  std::string notice = {};
};

// The data behind an error's text.
struct Diagnosis {
  // For a join or a collective: ranks, or nodes where the world is sized in nodes.
  int expected = 0;
  int arrived = 0;
  std::vector<RankReport> missing;
  // For a wait on keys: the first 100 that do not exist.
  std::vector<std::string> missing_keys;
  // For a join: the job's running attempt is all that stands in the way.
  bool queued = false;
};

}  // namespace muster
