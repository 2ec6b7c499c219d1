// The bootstrap of an attempt, which runs after its rendezvous and before its workers start. The
// launchers exchange their NodeInfo, node 0 starts the workers' TCPStore, and each node finds the
// address at which it reaches that store, which becomes MASTER_ADDR.
//
// The Agent in run_attempt.cc calls BootstrapAttempt() on the main thread, and owns the result.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "discovery/store_locator.h"
#include "launcher/launcher.pb.h"
#include "launcher/run_options.h"
#include "muster/client.h"

namespace muster::launcher {

struct Bootstrap {
  // Every node's description of itself, in node-rank order.
  std::vector<NodeInfo> node_infos;
  std::string master_address;
  uint16_t master_port = 0;
  // The value for GLOO_SOCKET_IFNAME. It is set only if gloo would otherwise advertise an address
  // that other nodes cannot reach.
  std::optional<std::string> gloo_interface;
  // The workers' store on node 0, and null on other nodes. It points to `own_store`, unless the
  // store that the StoreLocator hosts is on --master-port and so serves the workers too.
  Server* worker_store = nullptr;
  std::unique_ptr<Server> own_store;
};

// Returns a digest of the script's arguments. Nodes compare this, since the arguments themselves
// may hold secrets.
absl::StatusOr<std::string> DigestOfArguments(const Program& program);
// Returns the start of the SHA-256 of `text`, in the form "digest 3f9c01ab".
absl::StatusOr<std::string> ShortDigest(const std::string& text);

// Runs the bootstrap. It uses collectives, so every node of the attempt must call it. On node 0,
// the workers' store calls `on_finding` on its own thread with each problem that it sees, such as a
// missing rank.
absl::StatusOr<Bootstrap> BootstrapAttempt(Client& client, const Options& options,
                                           discovery::StoreLocator& locator, uint16_t peer_port,
                                           std::function<void(const v1::Problem&)> on_finding);

}  // namespace muster::launcher
