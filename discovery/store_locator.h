// Carries out a plan: hosts the store if that falls to this node, and reaches it.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/socket.h"
#include "discovery/nearby_hosts.h"
#include "discovery/rendezvous_config.h"
#include "discovery/rendezvous_file.h"
#include "muster/client.h"
#include "server/server.h"

namespace muster::discovery {

class StoreLocator {
 public:
  explicit StoreLocator(RendezvousConfig config);
  // A store hosted here stays a moment longer, until its members have had their result.
  ~StoreLocator();

  // Returns a client of `job` that is in contact with the store, and says why that takes long.
  // `quiet_collectives` is passed on in ClientOptions.
  absl::StatusOr<Client> Connect(const std::string& job, const Deadline& deadline,
                                 bool quiet_collectives = false);

  ClientOptions OptionsFor(std::string address, std::string job) const;
  // Later clients use the token that `member` has for the job, which a hosted store may have given
  // it.
  absl::Status TakeTokenOf(const Client& member);

  const RendezvousConfig& config() const { return config_; }
  // Null unless the store is hosted here.
  Server* server() const { return server_.get(); }

 private:
  // Where to dial. kUnavailable means "not known yet".
  absl::StatusOr<Endpoint> Locate(const Deadline& deadline);
  absl::StatusOr<Endpoint> LocateByFile(const Deadline& deadline);
  absl::StatusOr<Endpoint> FindAmongPorts(const Deadline& deadline) const;
  absl::Status Host(const Ip& bind, uint16_t port);
  absl::Status HostAtEndpoint(const Deadline& deadline);

  const RendezvousConfig config_;
  std::optional<RendezvousFile> file_;
  // For ClientOptions::token.
  std::string token_;
  // It must outlive the server.
  std::optional<NearbyHosts> nearby_;
  std::unique_ptr<Server> server_;
  Endpoint own_endpoint_;
};

// Whether `error`, from a join, means only that a store went away, so that the next may be tried.
bool StoreWentAway(const absl::Status& error);

}  // namespace muster::discovery
