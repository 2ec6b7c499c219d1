// What the launchers of an attempt agree on between its roll call and starting workers: who the
// nodes are, where the workers' PyTorch store is, and by which address each node reaches it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "discovery/store_locator.h"
#include "launcher/launcher.pb.h"
#include "launcher/options.h"
#include "muster/client.h"

namespace muster::launcher {

struct Setup {
  // By node rank.
  std::vector<Card> cards;
  std::string master_address;
  uint16_t master_port = 0;
  // Set where gloo would otherwise offer its peers a useless address.
  std::optional<std::string> gloo_interface;
  // On node 0: the workers' store, which is `own_store` unless it is the venue's.
  Server* worker_store = nullptr;
  std::unique_ptr<Server> own_store;
};

// What other nodes learn of the arguments, which may hold secrets.
absl::StatusOr<std::string> DigestOfArguments(const Program& program);
// "digest 3f9c01ab".
absl::StatusOr<std::string> ShortDigest(const std::string& text);

// `on_finding` gets what the workers' store sees, on its thread.
absl::StatusOr<Setup> SetUp(Client& client, const Options& options,
                            discovery::StoreLocator& locator, uint16_t peer_port,
                            std::function<void(const v1::Problem&)> on_finding);

}  // namespace muster::launcher
