// A store that serves a port from threads of its own, for `muster serve` or embedded in a command.
//
//   MUSTER_ASSIGN_OR_RETURN(auto server, Server::Start({.port = 0}));
//   Announce(server->port());
//
// Destroying it tells everyone who waits, unless it keeps their state, and then stops.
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

namespace muster {

struct ServerOptions {
  // The default is every interface.
  Ip bind = {};
  // Zero picks a free port.
  uint16_t port = kDefaultPort;
  // The flag that sets `port`, for errors.
  std::string port_flag = "--port";
  // Who may call without a token. If `token_required`, that holds only for PyTorch's protocol.
  std::vector<Subnet> allow = {};
  // For callers that give none.
  uint32_t default_world_size = 0;
  // The ports that jobs may be given for PyTorch's wire. Unset means the kJobPortsDefault after
  // `port`, unless that is zero or a node hosts the store, and then any free ones.
  std::optional<std::pair<uint16_t, uint16_t>> job_ports = std::nullopt;
  // For a store that a job's own node hosts: it then refuses other jobs.
  std::string owner_job = {};
  // Leaves gRPC out, for a store that only PyTorch's clients use.
  bool torch_only = false;
  // On the server's thread. May be empty.
  std::function<void(const core::Event&)> log = nullptr;

  // Without one, only `allow` and PyTorch's protocol get anyone in.
  std::optional<Token> token = std::nullopt;
  bool token_required = false;
  // With `owner_job`, unless `token_required`: who may ask to join without a token. It is called on
  // the server's thread, and may be empty.
  std::function<bool(const Ip&)> may_apply = nullptr;
  // Each of these paths may be empty.
  std::string tls_certificate = {};
  std::string tls_key = {};
  std::string tls_client_ca = {};
  std::string state_folder = {};
  StoreLimits limits = {};

  // Called on the server's thread when it should be destroyed: with an error if its disk has
  // failed, and with OK if it is `over_when_done` and its jobs are. Needed with either.
  std::function<void(const absl::Status&)> on_over = nullptr;
  bool over_when_done = false;
};

// For the PyTorch store that a launcher gives its workers.
struct WorkerOptions {
  std::string job;
  // The other hosts that may speak PyTorch's protocol.
  std::vector<Ip> hosts = {};
  // Told on the server's thread who is missing or claimed twice, and with an empty problem when
  // that is over.
  std::function<void(const v1::Problem&)> on_finding;
  // The other users of this host who may speak PyTorch's protocol.
  std::vector<uid_t> users = {};
};

class Server {
 public:
  // Also raises the process's limit on open files. A port in use fails as kAlreadyExists.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  virtual ~Server() = default;

  virtual uint16_t port() const = 0;
  virtual uint64_t connections_max() const = 0;
  // What Identify() gets from this store, and from no other.
  virtual const std::string& identity() const = 0;

  // Of `hosts`, the first that its certificate is for. If there is none, another that it is for.
  // Without TLS it is the first.
  virtual std::string ChooseHost(const std::vector<std::string>& hosts) const = 0;

  // Who would notice if the store stopped.
  virtual size_t CountMembers() = 0;
  virtual size_t CountTorchConnections() = 0;

  // Hangs up on PyTorch's clients, and from now on gives them an empty store.
  virtual void RenewWorkers(WorkerOptions options) = 0;
  // Those workers, by rank, so that one that never connects can be named on any backend.
  virtual void ExpectWorkers(std::vector<v1::Process> workers) = 0;
};

}  // namespace muster
