// The options and results of muster::Client. docs/model.md defines terms such as job, member,
// attempt and run.
//
// These are plain values, so any thread may use its own copy.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace muster {

// How long a call may wait. Unset means ClientOptions::timeout, and zero means "do not wait".
using Timeout = std::optional<absl::Duration>;

struct ClientOptions {
  // The store's address, as "host" or "host:port", or a list of stores on etcd with commas between
  // them. Empty means MUSTER_ADDR, else 127.0.0.1. The default port is 29400.
  std::string address = {};
  // The job's name. Empty means MUSTER_JOB, else the scheduler's, such as "slurm-1234.0" from
  // Slurm's job and step, else "default". If the token is for the job NAME, the last two become
  // "NAME/slurm-1234.0" and "NAME". White space around a name is dropped.
  std::string job = {};
  // The timeout of each call that is not given one. It includes the time taken to reach the store.
  absl::Duration timeout = absl::Minutes(5);
  // Called with an explanation when a call is taking long, on the thread that made the call. If it
  // is empty, the explanation is printed to stderr.
  std::function<void(const std::string& text)> on_progress = nullptr;

  // The store's token. Empty means MUSTER_TOKEN, else the user's token file if there is one. "none"
  // means no token. A client that has a token refuses a store that cannot prove that it has the
  // same, unless the store's TLS certificate is trusted or `may_apply` is set.
  std::string token = {};
  // Paths of PEM files. Empty means MUSTER_TLS_CA, MUSTER_TLS_CERT and MUSTER_TLS_KEY. `tls_ca`
  // turns TLS on, and holds the authority that signed the store's certificate. `tls_cert` and
  // `tls_key` are this client's own, for mutual TLS.
  std::string tls_ca = {};
  std::string tls_cert = {};
  std::string tls_key = {};

  // Normally a worker, or a client that has joined, does not see the keys that the workers of other
  // attempts wrote. Setting this, or MUSTER_ALL_ATTEMPTS=1, makes it see them.
  bool all_attempts = false;
  // The program and its arguments, which keep unrelated programs apart in an unnamed job at `muster
  // serve`. Processes meet there only if their users and commands match, apart from an argument
  // that is each one's own rank. Unset means this process's command, and an empty list matches any.
  std::optional<std::vector<std::string>> command = std::nullopt;
  // For a launcher that has no token in common with the node that hosts the store. The client uses
  // that store even though it cannot prove who it is, and asks to join as a node.
  bool may_apply = false;
  // Stops `on_progress` from being told which ranks a collective is waiting for, which suits a
  // program whose ranks routinely wait for each other. It is still told if the store cannot be
  // reached.
  bool quiet_collectives = false;
  // Where `token` came from, such as a flag's name, for errors.
  std::string token_source = {};
  // Turns TLS off, whatever the three paths above and their variables say.
  bool without_tls = false;
};

// The nodes of a running attempt. A launcher passes this in JoinOptions::restore, to recreate the
// attempt in a store that has forgotten it.
struct Roster {
  struct Node {
    std::string host;
    int rank_count = 0;
  };
  // These three are as in the Membership that Join() returned.
  uint64_t attempt = 0;
  std::string run_id;
  int restart_count = 0;
  // All the nodes, in node-rank order.
  std::vector<Node> nodes;
};

// With nothing set, Join() follows the environment. In a worker of `muster run`, it takes the rank
// that the launcher holds for that worker. Otherwise it asks for the rank in RANK and the world
// size in WORLD_SIZE, where those are set.
struct JoinOptions {
  // The number of ranks, or of nodes if `sized_in_nodes` is set. If neither this nor WORLD_SIZE is
  // set, `world_size_min` applies, or else the store's default, which counts ranks.
  std::optional<int> world_size = std::nullopt;
  // The first rank that this process asks for, or its node rank if `sized_in_nodes` is set. The
  // store assigns one if neither this nor RANK is set.
  std::optional<int> rank = std::nullopt;
  // How long to wait for the other members.
  Timeout timeout = std::nullopt;

  // How many consecutive ranks this process holds, as a launcher does for its workers.
  int rank_count = 1;
  // Makes each member one node, whatever its rank count, so that `world_size` and `rank` count
  // nodes. The environment is then not consulted.
  bool sized_in_nodes = false;
  // Makes the world size elastic. The rendezvous completes as soon as it has `world_size`, or
  // `last_call` after it has reached this minimum.
  std::optional<int> world_size_min = std::nullopt;
  absl::Duration last_call = absl::Seconds(30);
  // The flag or variable that gave `world_size`, for errors.
  std::string world_size_source = {};

  // The hosts that are expected to join, so that errors can name those that are missing.
  std::vector<std::string> hosts = {};
  // Named settings, such as a version, that must be equal on all the members that state them.
  std::map<std::string, std::string> agree = {};
  // A digest, of up to 64 bytes, of what this member would run. A spare is told that the run has
  // finished only if one of the run's members gave the same digest. Otherwise its Join() fails as
  // kFailedPrecondition.
  std::string work = {};
  // How long the next rendezvous waits for this member to join again after its attempt has ended.
  absl::Duration hold_place = absl::ZeroDuration();
  // Makes Join() fail, instead of continuing to wait, when the store refuses another process for
  // contradicting this rendezvous, for example with a different world size.
  bool fail_on_conflict = false;
  // At the timeout, completes the rendezvous with the members that have arrived, instead of
  // failing.
  bool best_effort = false;
  // For a launcher, whose workers can carry on without it. If its connection ends, it is listed as
  // lost, but it keeps its ranks until another member ends the attempt. If it waits as a spare and
  // the run finishes, Join() fails as kOutOfRange.
  bool supervises = false;
  // For a launcher that has had to make a new client. Join() then takes back node rank `rank` in
  // this running attempt, without waiting. It needs `supervises` and `sized_in_nodes`.
  std::optional<Roster> restore = std::nullopt;
  // How much of `world_size` is for spares, beyond the size that the user asked for. Errors leave
  // the spares out.
  int spares = 0;
  // The entries of `hosts` that stand for this host. They are needed only if the list has it under
  // neither its host name nor one of its addresses.
  std::vector<std::string> listed_as = {};
};

// A member's place in an attempt, as Join() returns it.
struct Membership {
  // This process holds `rank_count` consecutive ranks, starting at `rank`.
  int rank = 0;
  int rank_count = 0;
  // The number of ranks in the attempt, even if JoinOptions counted nodes.
  int world_size = 0;
  // The position of `rank` among the ranks of this node, and the number of those ranks.
  int local_rank = 0;
  int local_world_size = 0;
  // This node's number, from 0, and the number of nodes.
  int node_rank = 0;
  int node_count = 0;

  // The attempt's number. A job's attempts are numbered from 1.
  uint64_t attempt = 0;
  // The id that all the attempts of a run share. It is safe to use as a folder name.
  std::string run_id;
  // How many of the run's attempts have failed.
  int restart_count = 0;

  // Rank 0's host name, and the IP addresses at which it may be reached, most likely first.
  std::string leader_host;
  std::vector<std::string> leader_addresses;
  // This process's IP addresses. They include the one from which the store saw it call, which is
  // not its own behind NAT or a proxy.
  std::vector<std::string> addresses;
};

// The rank and world size with which a process takes part in a collective without having joined.
// Guests meet only other guests, never members.
struct Guest {
  int rank = 0;
  // Zero means the store's default.
  int world_size = 0;
  // The flag or variable that gave `world_size`, for errors.
  std::string world_size_source = {};
};

struct CollectiveOptions {
  // How long to wait for the other ranks. The earliest timeout of any rank fails them all.
  Timeout timeout = std::nullopt;
  // The ranks that take part. Empty means all.
  std::vector<int> group = {};
  // The rank whose value Broadcast() returns. Unset means the lowest rank that takes part.
  std::optional<int> root = std::nullopt;
  // Set this to take part without having called Join().
  std::optional<Guest> guest = std::nullopt;
};

struct CompareSetResult {
  // Whether the comparison matched, so that the key was set.
  bool written = false;
  // The key's value after the call. Unset if the key does not exist.
  std::optional<std::string> value;
};

// What the store knows about one rank, or about several that are in the same state.
struct RankReport {
  enum class Presence {
    kAlive,
    kExited,    // It closed its client, or its launcher reported its exit.
    kLost,      // Its connection ended without a Close().
    kNotSeen,   // It has not arrived.
    kWithdrawn  // It arrived, and then gave up or disconnected while waiting.
  };

  // Empty if only the host is known, as for an expected host that has not joined.
  std::vector<int> ranks;
  Presence presence = Presence::kNotSeen;
  std::vector<std::string> hosts;
  // The pid and the IP addresses are set only if the report is about a single process.
  int pid = 0;
  std::vector<std::string> addresses;
  // The report as a sentence, such as "rank 17 (gpu-03, pid 4121) is alive but waiting at barrier
  // `load`".
  std::string text;
};

// How and why an attempt ended.
struct Ending {
  enum class Outcome {
    kFinished,  // Every rank exited.
    kFailed,    // This counts as a restart if the run goes on.
    kResized    // The attempt was ended to let waiting members in.
  };

  Outcome outcome = Outcome::kFailed;
  // The reason, in one line.
  std::string cause = {};
  // Further lines, such as a worker's last output.
  std::vector<std::string> details = {};
  // Whether the run ends with this attempt, so that no other will follow.
  bool last = false;
  // Set by the store if it ended the attempt because it had lost every member that had not exited.
  bool abandoned = false;
};

// The state of an attempt, as WatchAttempt() and EndAttempt() return it.
struct AttemptState {
  // The attempt's number, as in Membership::attempt.
  uint64_t number = 0;
  // Starts at 1, and rises whenever one of the fields below changes.
  uint64_t version = 0;
  // Unset while the attempt runs.
  std::optional<Ending> ending;
  // The members whose connections ended without a Close().
  std::vector<RankReport> lost;
  // How many processes are waiting to join the next attempt.
  int queued = 0;
  // The text that a member last gave to SetNotice(), or empty.
  std::string notice = {};
};

// The data behind an error's message, as Diagnose() returns it.
struct Diagnosis {
  // For a join or a collective: how many ranks were expected, how many arrived, and what is known
  // of the others. A join that is sized in nodes counts nodes instead.
  int expected = 0;
  int arrived = 0;
  std::vector<RankReport> missing;
  // For a wait on keys: the first 100 keys that do not exist.
  std::vector<std::string> missing_keys;
  // For a join: whether it was waiting only for the job's running attempt to end.
  bool queued = false;
};

}  // namespace muster
