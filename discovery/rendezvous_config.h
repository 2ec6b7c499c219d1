// Decides, from flags and the environment alone, at which store a job's nodes meet and who hosts
// it. `muster run` and `muster check` share this code, so the same flags lead both to the same
// store.
//
// The decision depends only on the values passed in, so any thread may call it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/credentials.h"
#include "base/token_file.h"
#include "discovery/node_environment.h"

namespace muster::discovery {

// The rendezvous flags as the user gave them, before a scheduler's values are filled in.
struct RendezvousFlags {
  // --addr, which may be a file:// URL.
  std::optional<std::string> address;
  std::optional<std::string> job;
  // The range of --nnodes. Both are zero if it was not given.
  int nodes_min = 0;
  int nodes_max = 0;
  std::string nodes_source = "--nnodes";
  std::optional<int> node_rank;
  std::vector<std::string> hosts;
  std::vector<Subnet> allow;
  Ip bind;
  absl::Duration silence_limit = kSilenceLimit;
  // The value of --max-job-bytes.
  std::optional<uint64_t> job_bytes;
  Credentials credentials;

  // torchrun's flags.
  bool standalone = false;
  // Whether --rdzv-backend is `static`, which is torchrun's default.
  bool is_static = true;
  std::optional<std::string> endpoint;
  std::optional<std::string> master_address;
  std::optional<int> master_port;
  std::optional<bool> is_host;
};

// Where the job's store is, and as which job and node this process joins it.
struct RendezvousConfig {
  // Who hosts the store.
  enum class Hosting {
    kAlone,    // This process, on loopback, for a job of one node.
    kNever,    // No node: the store is a `muster serve`.
    kOther,    // Another node.
    kThis,     // This node.
    kIfLocal,  // Whichever node finds that the address is its own.
    kByFile,   // Whichever node first locks `file`.
  };

  // Returns whether the store runs inside one of the job's nodes, rather than as `muster serve`.
  bool hosted_by_node() const { return hosting != Hosting::kNever; }

  Hosting hosting = Hosting::kAlone;
  Endpoint endpoint;
  // For kNever, every store that the user has listed. `endpoint` is the first.
  std::vector<Endpoint> stores;
  // The number of consecutive ports, starting at the endpoint's, that the store may be on. Its host
  // takes the first that is free.
  int port_count = 1;
  // The flag that changes the port, for errors.
  std::string port_flag;
  std::string file;
  // The host that --master-addr or a static --rdzv-endpoint names. Workers of a job of one node get
  // it as MASTER_ADDR.
  std::optional<std::string> master_address;

  std::string job;
  // The job's name as the user or a scheduler gave it. `job` may have the token's job as a prefix
  // to this. It is empty for an unnamed job, which only its command tells apart from other jobs.
  std::string given_name;
  // What the scheduler calls this launch of the job. A process that it starts in place of one that
  // failed has the same, and a job that is submitted again has another. Empty if it is not known.
  std::string launch_id;
  int nodes_min = 1;
  int nodes_max = 1;
  std::string nodes_source = "the default of --nnodes";
  std::optional<int> node_rank;
  // Whether other nodes may have been given the same node rank, so that this one should then take
  // any that is free. torchrun ignores --node-rank under c10d, and each Job of a JobSet counts from
  // 0.
  bool node_rank_may_repeat = false;
  // Whether this node must wait for the job's result even if it is left out. One task's failure
  // fails a Slurm step, and may end its other tasks.
  bool stays_if_left_out = false;
  std::vector<std::string> hosts;
  // Whether `hosts` is the user's list rather than the scheduler's.
  bool hosts_from_user = false;
  // All the hosts on which the job can run, if a scheduler names them all. Otherwise it is empty.
  std::vector<std::string> scheduled_hosts;
  // Names that the job's other hosts probably have, where the scheduler does not list them.
  std::vector<std::string> probable_hosts;
  FoundToken token;
  // Whether a store for this process alone should take the user's token even if that has yet to be
  // made, so that the user can call it.
  bool is_open_to_user = false;
  // The credentials for every client in this process, and for its child processes.
  Credentials credentials;
  std::vector<Subnet> allow;
  Ip bind;
  absl::Duration silence_limit = kSilenceLimit;
  // The value of --max-job-bytes.
  std::optional<uint64_t> job_bytes;
};

// Returns the config for this node. It adds to `warnings` what the user should be told, even if it
// then fails.
absl::StatusOr<RendezvousConfig> ResolveRendezvousConfig(const RendezvousFlags& flags,
                                                         const NodeEnvironment& environment,
                                                         std::vector<std::string>& warnings);

}  // namespace muster::discovery
