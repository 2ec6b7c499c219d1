// Runs a whole store inside this process: the core, its storage, its ports and its status page.
// `muster serve` uses it, and so does a command that hosts a store for its own job.
//
//   MUSTER_ASSIGN_OR_RETURN(auto server, Server::Start({.port = 0}));
//   Announce(server->port());
//
// The caller owns the Server, which runs on threads of its own. Destroying it stops the store.
// Clients that wait are told so first, unless the store has `state`, in which case they can
// resume when it is back.
//
// Any thread may call the methods, but the callbacks in the options must not, because most methods
// wait for the server's event loop. The callbacks run on the server's threads, one at a time.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/token.h"
#include "muster/v1/store.pb.h"
#include "server/core/common/event.h"
#include "server/state_place.h"

namespace muster {

struct ServerOptions {
  // The address to listen on. The default is every interface.
  Ip bind = {};
  // Zero picks a free port.
  uint16_t port = kDefaultPort;
  // The name of the flag that sets `port`, which error messages suggest changing.
  std::string port_flag = "--port";
  // The addresses that may call without a token. With `token_required`, this applies only to the
  // TCPStore protocol, which cannot carry a token.
  std::vector<Subnet> allow = {};
  // The world size for callers that give none.
  uint32_t default_world_size = 0;
  // The first and last of the ports that jobs may be given for the TCPStore protocol. If it is
  // unset, they are the kJobPortsDefault ports that follow `port`, or any free ports if `port` is
  // zero or a node hosts the store.
  std::optional<std::pair<uint16_t, uint16_t>> job_ports = std::nullopt;
  // Set if one of a job's own nodes hosts the store. The store then refuses other jobs.
  std::string owner_job = {};
  // Leaves gRPC out, for a store that only PyTorch's clients use.
  bool torch_only = false;
  // Receives each event that the store logs. May be empty.
  std::function<void(const core::Event&)> log = nullptr;

  // The owner's token. Without one, a caller gets in only through `allow` or the TCPStore protocol.
  std::optional<Token> token = std::nullopt;
  bool token_required = false;
  // The token that members are given. It is used only with `owner_job` and without
  // `token_required`. If it is unset, a random one is made.
  std::optional<Token> member_token = std::nullopt;
  // Returns whether a host may ask to join without a token. It is used only with `owner_job`, and
  // may be empty. With `token_required`, such a host may only ask which store this is.
  std::function<bool(const Ip&)> may_apply = nullptr;
  // Each of these paths may be empty.
  std::string tls_certificate = {};
  std::string tls_key = {};
  std::string tls_client_ca = {};
  // If this is unset, the state is kept only in memory.
  std::optional<StatePlace> state = std::nullopt;
  StoreLimits limits = {};

  // Called when the owner should destroy the server: with an error if it can no longer use its
  // state, and with OK if `stop_when_done` is set and its jobs have ended. It is required if
  // `state` or `stop_when_done` is set.
  std::function<void(const absl::Status&)> on_stop_needed = nullptr;
  bool stop_when_done = false;
};

// Describes the workers for which a launcher runs this store as their TCPStore.
struct WorkerStoreOptions {
  std::string job;
  // The other hosts that may use the TCPStore protocol.
  std::vector<Ip> hosts = {};
  // Called with a problem that names the ranks that are missing or claimed twice, and with an empty
  // problem once that no longer holds.
  std::function<void(const v1::Problem&)> on_finding;
  // The other users of this host who may use the TCPStore protocol.
  std::vector<uid_t> users = {};
};

// Returns the addresses at which a store that listens on `bind` may be reached, the likeliest
// first.
std::vector<Ip> ReachableAt(const Ip& bind);

class Server {
 public:
  // Starts a store, and raises the process's limit on open files. Fails with kAlreadyExists if the
  // port is in use.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  virtual ~Server() = default;

  virtual uint16_t port() const = 0;
  virtual uint64_t connections_max() const = 0;
  // Returns the description that Identify() gets from this store, and from no other.
  virtual const std::string& identity() const = 0;

  // Returns the address that clients should use for this store. Its host is the first of
  // ReachableAt() and this host's name that any TLS certificate covers, or failing that a name from
  // the certificate.
  virtual Endpoint address() const = 0;
  // Returns the other stores that share this one's state, as far as they are known.
  virtual std::vector<Endpoint> ListPeers() = 0;

  // These count the clients that would notice if the store stopped.
  virtual size_t CountMembers() = 0;
  virtual size_t CountTorchConnections() = 0;

  // See core::ConfirmAuthority. `until` is a time of Now().
  virtual void ConfirmAuthority(absl::Time until) = 0;

  // Prepares for a new set of workers: disconnects all TCPStore clients, and gives later ones an
  // empty store.
  virtual void RenewWorkers(WorkerStoreOptions options) = 0;
  // Tells the store which processes were started, in rank order, so that it can name a worker that
  // never connects, whichever backend the job uses.
  virtual void ExpectWorkers(std::vector<v1::Process> workers) = 0;
};

}  // namespace muster
