// Decides, from flags and the environment alone, where a job's nodes meet and who hosts that store.
// `muster run` and `muster check` both do so, and so find each other's.
//
// The decision is a pure function of the values passed in, so any thread may call it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/credentials.h"
#include "base/token_file.h"
#include "discovery/node_context.h"

namespace muster::discovery {

// What the user said.
struct RendezvousFlags {
  // --addr, which may be a file:// URL.
  std::optional<std::string> address;
  std::optional<std::string> job;
  // Zero if not given.
  int nodes_min = 0;
  int nodes_max = 0;
  std::string nodes_source = "--nnodes";
  std::optional<int> node_rank;
  std::vector<std::string> hosts;
  std::vector<Subnet> allow;
  Ip bind;
  absl::Duration silence_limit = kSilenceLimit;
  Credentials credentials;

  // torchrun's flags.
  bool standalone = false;
  bool is_static = true;
  std::optional<std::string> endpoint;
  std::optional<std::string> master_address;
  std::optional<int> master_port;
  std::optional<bool> is_host;
};

struct RendezvousConfig {
  enum class Hosting {
    kAlone,    // This process, on loopback.
    kNever,    // `muster serve`.
    kOther,    // Another node.
    kThis,     // This node.
    kIfLocal,  // Whichever node finds that the address is its own.
    kByFile,   // Whichever node first locks `file`.
  };

  bool embedded() const { return hosting != Hosting::kNever; }

  Hosting hosting = Hosting::kAlone;
  Endpoint endpoint;
  // The store is on the first free port of this many, from the endpoint's on.
  int ports = 1;
  std::string port_flag;
  std::string file;

  std::string job;
  // The name that the user or a scheduler gave, to which `job` may add the token's job. It is empty
  // where nothing but their commands tells two jobs apart.
  std::string given_name;
  int nodes_min = 1;
  int nodes_max = 1;
  std::string nodes_source = "the default of --nnodes";
  std::optional<int> node_rank;
  std::vector<std::string> hosts;
  // Whether `hosts` is the user's list rather than the scheduler's.
  bool hosts_from_user = false;
  // Where a scheduler names all the hosts that the job can run on: those.
  std::vector<std::string> scheduled_hosts;
  FoundToken token;
  // For every client of this process, and for its children.
  Credentials credentials;
  std::vector<Subnet> allow;
  Ip bind;
  absl::Duration silence_limit = kSilenceLimit;
};

// Returns where the job meets. It adds to `warnings` what the user should be told, also if it
// fails.
absl::StatusOr<RendezvousConfig> ResolveRendezvousConfig(const RendezvousFlags& flags,
                                                         const NodeContext& context,
                                                         std::vector<std::string>& warnings);

}  // namespace muster::discovery
