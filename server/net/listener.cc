#include "server/net/listener.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/socket.h"
#include "server/net/tls_sniff.h"

namespace muster::net {
namespace {

// So that a storm of connections does not keep requests waiting.
constexpr int kAcceptsPerTurn = 256;
constexpr absl::Duration kStarvedPause = absl::Milliseconds(100);
// A connection that was shut down is most often closed within a few turns of the loop. If it is
// not closed after the second number of looks, another is shut down.
constexpr int kQuickLooks = 16;
constexpr int kLooksPerStranger = 100;
// Bytes that were only peeked at keep a socket readable, so waiting for more takes a timer.
constexpr absl::Duration kPeekAgainDelay = absl::Milliseconds(20);

// Accepted sockets inherit these from the listening one.
void SetOptions(int fd) {
  const auto set = [fd](int level, int option, int value) {
    setsockopt(fd, level, option, &value, sizeof value);
  };
  // PyTorch's wire has no pings, and the connection of a host that died would keep its job's keys
  // from being swept. This gives up on it after two minutes.
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 6);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

Protocol PeekAtTls(int fd) {
  std::string bytes(kTlsRecordBytesMax, '\0');
  const ssize_t got = recv(fd, bytes.data(), bytes.size(), MSG_PEEK);
  if (got <= 0) return Protocol::kUnknown;
  return SniffTls({bytes.data(), static_cast<size_t>(got)});
}

// Also kUnknown if the peer has gone.
Protocol Peek(int fd, bool& got_bytes) {
  std::array<char, kSniffBytes> bytes{};
  const ssize_t got = recv(fd, bytes.data(), bytes.size(), MSG_PEEK);
  got_bytes = got > 0;
  if (got_bytes) {
    const Protocol protocol = Sniff({bytes.data(), static_cast<size_t>(got)});
    return protocol == Protocol::kTls ? PeekAtTls(fd) : protocol;
  }
  return got < 0 && (errno == EAGAIN || errno == EINTR) ? Protocol::kUndecided : Protocol::kUnknown;
}

}  // namespace

struct Listener::Newcomer {
  Newcomer(Listener& listener, Fd accepted, const SocketAddress& from)
      : socket(std::move(accepted)),
        peer(from),
        readable(listener.loop_, socket.get(), Watch::For::kReading,
                 [&listener, this] { listener.Examine(*this); }),
        again(listener.loop_, [&listener, this] { listener.Examine(*this); }),
        deadline(listener.loop_,
                 [&listener, fd = socket.get()] { listener.newcomers_.erase(fd); }) {
    deadline.Set(listener.first_bytes_);
  }

  Fd socket;
  SocketAddress peer;
  Watch readable;
  Alarm again;
  Alarm deadline;
};

Listener::Listener(EventLoop& loop, Strangers& strangers, Fd socket, absl::Duration first_bytes,
                   Handler handler, std::function<void(std::string)> warn)
    : loop_(loop),
      strangers_(strangers),
      socket_(std::move(socket)),
      first_bytes_(first_bytes),
      handler_(std::move(handler)),
      warn_(std::move(warn)),
      watch_(loop, socket_.get(), Watch::For::kReading, [this] { AcceptAll(); }),
      resume_(loop, [this] { watch_.SetEnabled(true); }),
      look_for_room_(loop, [this] { LookForRoom(); }) {
  SetOptions(socket_.get());
}

Listener::~Listener() = default;

void Listener::AcceptAll() {
  for (int i = 0; i < kAcceptsPerTurn; ++i) {
    SocketAddress peer;
    SocketResult accepted = Accept(socket_.get(), &peer);
    const int error = accepted.error;
    if (error == EAGAIN) {
      starved_ = false;
      return;
    }
    if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM) {
      if (!std::exchange(starved_, true)) {
        warn_(absl::StrCat("cannot accept connections: ", ErrnoText(error),
                           "; new callers wait until others leave; raise `ulimit -n`"));
      }
      watch_.SetEnabled(false);
      resume_.Set(kStarvedPause);
      return;
    }
    if (error != 0) continue;  // Gone already.
    if (strangers_.IsPastLimit(accepted.fd.get()) && strangers_.MakeRoom()) {
      waiting_ = {std::move(accepted.fd), peer};
      watch_.SetEnabled(false);
      return look_for_room_.Set(absl::ZeroDuration());
    }
    Take(std::move(accepted.fd), peer);
  }
}

// The connection moves to the descriptor that the stranger's frees.
void Listener::LookForRoom() {
  Fd lowest(fcntl(waiting_.socket.get(), F_DUPFD_CLOEXEC, 0));
  if (lowest.valid() && !strangers_.IsPastLimit(lowest.get())) {
    waiting_.socket = std::move(lowest);
  } else if (++waiting_.looks % kLooksPerStranger != 0 || strangers_.MakeRoom()) {
    return look_for_room_.Set(absl::Milliseconds(waiting_.looks < kQuickLooks ? 0 : 1));
  }
  watch_.SetEnabled(true);
  Take(std::move(waiting_.socket), waiting_.peer);
}

void Listener::Take(Fd socket, const SocketAddress& peer) {
  const int fd = socket.get();
  strangers_.Add(fd, peer);
  bool got_bytes = false;
  const Protocol protocol = Peek(fd, got_bytes);
  if (protocol == Protocol::kUndecided) {
    newcomers_[fd] = std::make_unique<Newcomer>(*this, std::move(socket), peer);
  } else if (got_bytes) {
    handler_(protocol, std::move(socket), peer);
  }
}

void Listener::Examine(Newcomer& newcomer) {
  bool got_bytes = false;
  const Protocol protocol = Peek(newcomer.socket.get(), got_bytes);
  if (protocol == Protocol::kUndecided) {
    newcomer.readable.SetEnabled(!got_bytes);
    if (got_bytes) newcomer.again.Set(kPeekAgainDelay);
    return;
  }
  Fd socket = std::move(newcomer.socket);
  const SocketAddress peer = newcomer.peer;
  newcomers_.erase(socket.get());
  if (got_bytes) handler_(protocol, std::move(socket), peer);
}

}  // namespace muster::net
