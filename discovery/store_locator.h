// Finds the store that a RendezvousConfig describes and connects to it. If this node is to host the
// store, it starts the store first.
//
// `muster run` and `muster check` each own a locator, and call it from one thread at a time. The
// locator owns the store that it hosts.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/socket.h"
#include "client/session.h"
#include "discovery/applicant_allowlist.h"
#include "discovery/rendezvous_config.h"
#include "discovery/rendezvous_file.h"
#include "muster/client.h"
#include "server/server.h"

namespace muster::discovery {

class StoreLocator {
 public:
  explicit StoreLocator(RendezvousConfig config);
  // If the store is hosted here, waits up to two seconds for its members to receive their result
  // and leave.
  ~StoreLocator();

  // Returns a client of `job` that is in contact with the store. It keeps trying until `deadline`,
  // and prints the reason if that takes long. `quiet_collectives` is passed on in ClientOptions.
  absl::StatusOr<Client> Connect(const std::string& job, const Deadline& deadline,
                                 bool quiet_collectives = false);
  // Is like Connect(), for a caller that shows the reasons itself. It gets each with `on_problem`.
  absl::StatusOr<std::unique_ptr<Session>> OpenSession(
      const std::string& job, const Deadline& deadline,
      const std::function<void(const Error&)>& on_problem);
  // Returns whether the job's store is no longer at `address`, which can happen only under
  // `file://`. If the store's host has gone, this node may take over.
  bool HasMovedFrom(const std::string& address, const Deadline& deadline);
  // Is a quick test of whether that is worth asking, from the file alone.
  bool MayHaveMoved();
  // Stops the store that this node hosts if another node has taken over from it.
  void StopStoreIfReplaced();
  // Keeps this node's store running for the other nodes, although this node takes no part. Waits up
  // to `timeout` for them to join, and returns once they have all left or `cancelled` returns true.
  void HostUntilDone(absl::Duration timeout, const std::function<bool()>& cancelled);

  // Returns the options for a client of `job` at `address`, with this node's credentials.
  ClientOptions OptionsFor(std::string address, std::string job) const;
  // Makes later clients use the token that `member` has for the job. A store that another node
  // hosts may have issued that token when `member` joined.
  absl::Status AdoptTokenOf(const Client& member) {
    return AdoptToken(member.TokenFor(config_.job));
  }
  absl::Status AdoptTokenOf(const Session& member) {
    return AdoptToken(member.TokenFor(config_.job));
  }

  const RendezvousConfig& config() const { return config_; }
  // Returns the store if this process hosts it, and otherwise null.
  const std::shared_ptr<Server>& server() const { return server_; }

 private:
  // Calls `try_store` with the store's address until that returns OK, or fails for good.
  absl::Status Reach(const std::function<absl::Status(const std::string& address)>& try_store,
                     const Deadline& deadline, const std::function<void(const Error&)>& on_problem);
  absl::Status AdoptToken(absl::StatusOr<std::string> token);
  // Returns the store's address, after starting the store if this node is to host it. kUnavailable
  // means that the address is not known yet, and the caller should try again.
  absl::StatusOr<Endpoint> Locate(const Deadline& deadline);
  absl::StatusOr<Endpoint> LocateByFile(const Deadline& deadline);
  // Probes the ports that the store may be on, and returns the one at which this job's store
  // answers.
  absl::StatusOr<Endpoint> FindAmongPorts(const Deadline& deadline) const;
  // Returns whether the endpoint's host is this one.
  bool IsEndpointHere(const Deadline& deadline);
  absl::Status StartStore(const Ip& bind, uint16_t port);
  absl::Status StartStoreAtEndpoint(const Deadline& deadline);

  const RendezvousConfig config_;
  // The value of ClientOptions::token for new clients.
  std::string token_;
  // Under `file://`, the token that this node's store gives to its members.
  std::optional<Token> member_token_;
  // Under `file://`, the identity of the store that this node last found.
  std::string found_identity_;
  // The endpoint's name has led to another host, so its likeness to this host's counts for nothing.
  bool endpoint_is_elsewhere_ = false;
  // The server calls this, so it is declared first and outlives the server.
  std::optional<ApplicantAllowlist> allowlist_;
  std::shared_ptr<Server> server_;
  // It calls the server, so it is declared after it.
  std::optional<RendezvousFile> file_;
  Endpoint own_endpoint_;
};

struct StoreInFile {
  Endpoint endpoint;
  // Empty if the store requires a token that the user gave.
  std::string member_token;
};
// Returns the running store that a rendezvous file names. It never starts one.
absl::StatusOr<StoreInFile> FindStoreInFile(const std::string& path);

// Returns whether a join's `error` means only that the store stopped or restarted, so that the
// caller may connect and join again.
bool StoreWentAway(const absl::Status& error);

}  // namespace muster::discovery
