#include "launcher/peer_link.h"

#include <poll.h>
#include <sys/socket.h>

#include <atomic>
#include <future>

#include "absl/time/clock.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kPeerCallTimeout = absl::Seconds(3);
constexpr absl::Duration kPeerReadTimeout = absl::Milliseconds(500);
constexpr size_t kCallsAtOnce = 32;

PeerAnswer CallAt(const std::string& address, const PeerAddress& peer, const std::string& bytes,
                  const Deadline& deadline) {
  const SocketResult socket =
      Connect(Ip::Parse(address).value_or(Ip::Loopback()), peer.port, deadline);
  if (socket.error != 0)
    return socket.error == ECONNREFUSED ? PeerAnswer::kGone : PeerAnswer::kNoAnswer;
  SendAll(socket.fd.get(), bytes, deadline);
  shutdown(socket.fd.get(), SHUT_WR);
  return ReceiveUpTo(socket.fd.get(), peer.token.size(), deadline) == peer.token
             ? PeerAnswer::kAlive
             : PeerAnswer::kNoAnswer;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PeerListener>> PeerListener::Start(
    const Ip& bind, std::string token, std::function<void(const PeerMessage&)> on_message) {
  SocketResult socket = Listen(bind, 0);
  if (socket.error != 0)
    return Failure("cannot listen for other nodes: " + ErrnoText(socket.error));
  std::unique_ptr<PeerListener> listener(new PeerListener);
  listener->socket_ = std::move(socket.fd);
  listener->thread_ = std::thread(
      [fd = listener->socket_.get(), token = std::move(token), on_message = std::move(on_message)] {
        for (pollfd calls = {fd, POLLIN, 0};
             poll(&calls, 1, -1) < 0 || (calls.revents & POLLHUP) == 0;) {
          const SocketResult call = Accept(fd);
          if (call.error != 0) {
            absl::SleepFor(absl::Milliseconds(1));
            continue;
          }
          const Deadline deadline = {Now() + kPeerReadTimeout};
          PeerMessage message;
          if (message.ParseFromString(ReceiveUpTo(call.fd.get(), 2 * kTextBytesMax, deadline)) &&
              message.token() == token) {
            on_message(message);
            SendAll(call.fd.get(), token, deadline);
          }
        }
      });
  return listener;
}

PeerListener::~PeerListener() {
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

uint16_t PeerListener::port() const { return LocalPort(socket_.get()); }

PeerAnswer CallPeer(const PeerAddress& peer, PeerMessage message) {
  message.set_token(peer.token);
  const std::string bytes = message.SerializeAsString();
  std::atomic<bool> answered = false;
  const Deadline deadline = {Now() + kPeerCallTimeout, [&answered] { return answered.load(); }};
  std::vector<std::future<PeerAnswer>> calls;
  for (const std::string& address : peer.addresses) {
    calls.push_back(std::async(std::launch::async, [&, is_first = calls.empty()] {
      const PeerAnswer answer = CallAt(address, peer, bytes, deadline);
      // Only a refusal at the first address counts. A later one may be an address that every host
      // has, such as docker0's, and then it is this host that refused.
      if (answer == PeerAnswer::kGone && !is_first) return PeerAnswer::kNoAnswer;
      if (answer != PeerAnswer::kNoAnswer) answered = true;
      return answer;
    }));
  }
  PeerAnswer best = PeerAnswer::kNoAnswer;
  for (std::future<PeerAnswer>& call : calls) best = std::min(best, call.get());
  return best;
}

void CallPeers(const std::vector<PeerAddress>& peers, const PeerMessage& message) {
  std::atomic<size_t> next = 0;
  const absl::Time deadline = Now() + kPeerCallTimeout;
  std::vector<std::jthread> callers;
  while (callers.size() < std::min(peers.size(), kCallsAtOnce)) {
    callers.emplace_back([&] {
      for (size_t i = 0; (i = next++) < peers.size() && Now() < deadline;)
        CallPeer(peers[i], message);
    });
  }
}

}  // namespace muster::launcher
