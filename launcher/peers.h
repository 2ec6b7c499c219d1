// Launchers calling each other directly, for when the store cannot say who is alive or carry news.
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

// Answers other launchers, on a thread of its own.
class PeerListener {
 public:
  // `on_message` gets the messages that carry `token`.
  static absl::StatusOr<std::unique_ptr<PeerListener>> Start(
      const Ip& bind, std::string token, std::function<void(const PeerMessage&)> on_message);
  ~PeerListener();

  uint16_t port() const;

 private:
  PeerListener() = default;

  Fd socket_;
  std::thread thread_;
};

struct Peer {
  std::vector<std::string> addresses;
  uint16_t port = 0;
  std::string token;
};

enum class PeerAnswer {
  kThere,
  // Its host answered at the likeliest address, and the launcher is not there.
  kGone,
  kSilent,
};

// Takes a few seconds at most.
PeerAnswer CallPeer(const Peer& peer, PeerMessage message);
void CallPeers(const std::vector<Peer>& peers, const PeerMessage& message);

}  // namespace muster::launcher
