// Direct TCP calls from one launcher to another. Launchers use them to check that a node is alive
// and to tell each other that an attempt has ended. The store can do neither for a node that has
// lost its connection to it. The calls also carry the workers' pids to node 0. Each call is one
// connection with one PeerMessage.
//
// The StoreLink (store_link.h) owns the PeerListener. The two functions block, and any thread may
// call them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/fd.h"
#include "launcher/launcher.pb.h"

namespace muster::launcher {

// Answers other launchers' calls, on a thread of its own.
class PeerListener {
 public:
  // Listens on a free port. `on_message` is called on the listener's thread for each message that
  // carries `token`. Other messages get no answer.
  static absl::StatusOr<std::unique_ptr<PeerListener>> Start(
      const Ip& bind, std::string token, std::function<void(const PeerMessage&)> on_message);
  ~PeerListener();

  uint16_t port() const;

 private:
  PeerListener() = default;

  Fd socket_;
  std::thread thread_;
};

// What is needed to call one launcher. The address that is most likely to work comes first.
struct PeerAddress {
  std::vector<std::string> addresses;
  uint16_t port = 0;
  std::string token;
};

// In order from the most conclusive answer to the least, which CallPeer() relies on.
enum class PeerAnswer {
  kAlive,
  // The first address refused the connection, so the host is up and the launcher has exited.
  kGone,
  kNoAnswer,
};

// Sends `message` to all the addresses of `peer` at once, and returns the most conclusive answer.
// Takes a few seconds at most.
PeerAnswer CallPeer(const PeerAddress& peer, PeerMessage message);
// Sends `message` to each of `peers`, several at a time, and ignores the answers. Takes a few
// seconds at most, and skips the peers that it has not called by then.
void CallPeers(const std::vector<PeerAddress>& peers, const PeerMessage& message);

}  // namespace muster::launcher
