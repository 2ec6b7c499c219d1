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
#include "server/net/tls_protocol_detection.h"

namespace muster::net {
namespace {

// This limit keeps a storm of connections from holding up requests.
constexpr int kAcceptsPerTurn = 32;
constexpr absl::Duration kAcceptRetryDelay = absl::Milliseconds(100);
// An evicted connection is usually closed within a few turns of the loop, so the first checks
// follow each other without a pause. After every kChecksPerEviction checks in vain, another
// connection is evicted.
constexpr int kImmediateEvictionChecks = 16;
constexpr int kChecksPerEviction = 100;
// Bytes that were only peeked at keep a socket readable, so waiting for more takes a timer.
constexpr absl::Duration kPeekAgainDelay = absl::Milliseconds(20);

// Turns on TCP keepalive for a listening socket, from which accepted sockets inherit it.
void EnableKeepalive(int fd) {
  const auto set = [fd](int level, int option, int value) {
    setsockopt(fd, level, option, &value, sizeof value);
  };
  // The TCPStore protocol has no pings, and a connection from a dead host would keep its job's keys
  // from expiring. These settings close such a connection after two minutes.
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 6);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

Protocol PeekAtTls(int fd) {
  std::string bytes(kTlsRecordBytesMax, '\0');
  const ssize_t got = recv(fd, bytes.data(), bytes.size(), MSG_PEEK);
  if (got <= 0) return Protocol::kUnknown;
  return DetectTlsProtocol({bytes.data(), static_cast<size_t>(got)});
}

// Detects the protocol without consuming any bytes, and sets `got_bytes` to whether there were any.
// Returns kUnknown also if the peer has disconnected.
Protocol Peek(int fd, bool& got_bytes) {
  std::array<char, kDetectionBytes> bytes{};
  const ssize_t got = recv(fd, bytes.data(), bytes.size(), MSG_PEEK);
  got_bytes = got > 0;
  if (got_bytes) {
    const Protocol protocol = DetectProtocol({bytes.data(), static_cast<size_t>(got)});
    return protocol == Protocol::kTls ? PeekAtTls(fd) : protocol;
  }
  return got < 0 && (errno == EAGAIN || errno == EINTR) ? Protocol::kUndecided : Protocol::kUnknown;
}

}  // namespace

struct Listener::UndetectedConnection {
  UndetectedConnection(Listener& listener, Fd accepted, const SocketAddress& from)
      : socket(std::move(accepted)),
        peer(from),
        readable(listener.loop_, socket.get(), Watch::For::kReading,
                 [&listener, this] { listener.RetryDetection(*this); }),
        peek_again(listener.loop_, [&listener, this] { listener.RetryDetection(*this); }),
        deadline(listener.loop_,
                 [&listener, fd = socket.get()] { listener.undetected_.erase(fd); }) {
    deadline.Set(listener.first_bytes_timeout_);
  }

  Fd socket;
  SocketAddress peer;
  Watch readable;
  Alarm peek_again;
  Alarm deadline;
};

Listener::Listener(EventLoop& loop, UnauthenticatedConnections& unauthenticated, Fd socket,
                   absl::Duration first_bytes_timeout, Handler handler,
                   std::function<void(std::string)> warn)
    : loop_(loop),
      unauthenticated_(unauthenticated),
      socket_(std::move(socket)),
      first_bytes_timeout_(first_bytes_timeout),
      handler_(std::move(handler)),
      warn_(std::move(warn)),
      watch_(loop, socket_.get(), Watch::For::kReading, [this] { AcceptAll(); }),
      resume_alarm_(loop, [this] { watch_.SetEnabled(true); }),
      eviction_alarm_(loop, [this] { CheckEviction(); }) {
  EnableKeepalive(socket_.get());
}

Listener::~Listener() = default;

void Listener::AcceptAll() {
  for (int i = 0; i < kAcceptsPerTurn; ++i) {
    SocketAddress peer;
    SocketResult accepted = Accept(socket_.get(), &peer);
    const int error = accepted.error;
    if (error == EAGAIN) {
      out_of_resources_ = false;
      return;
    }
    if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM) {
      if (!std::exchange(out_of_resources_, true)) {
        warn_(absl::StrCat("cannot accept connections: ", ErrnoText(error),
                           "; new callers wait until others leave; raise `ulimit -n`"));
      }
      watch_.SetEnabled(false);
      resume_alarm_.Set(kAcceptRetryDelay);
      return;
    }
    if (error != 0) continue;  // The peer has already disconnected.
    if (unauthenticated_.IsOverLimit(accepted.fd.get()) && unauthenticated_.EvictOne()) {
      awaiting_eviction_ = {std::move(accepted.fd), peer};
      watch_.SetEnabled(false);
      return eviction_alarm_.Set(absl::ZeroDuration());
    }
    StartDetection(std::move(accepted.fd), peer);
  }
}

// Checks whether a descriptor below the limit has become free, and if so moves the waiting
// connection to it. If there is nothing left to evict, the connection goes on as one over the
// limit.
void Listener::CheckEviction() {
  Fd lowest(fcntl(awaiting_eviction_.socket.get(), F_DUPFD_CLOEXEC, 0));
  if (lowest.valid() && !unauthenticated_.IsOverLimit(lowest.get())) {
    awaiting_eviction_.socket = std::move(lowest);
  } else if (++awaiting_eviction_.checks % kChecksPerEviction != 0 || unauthenticated_.EvictOne()) {
    return eviction_alarm_.Set(
        absl::Milliseconds(awaiting_eviction_.checks < kImmediateEvictionChecks ? 0 : 1));
  }
  watch_.SetEnabled(true);
  StartDetection(std::move(awaiting_eviction_.socket), awaiting_eviction_.peer);
}

void Listener::StartDetection(Fd socket, const SocketAddress& peer) {
  const int fd = socket.get();
  unauthenticated_.Add(fd, peer);
  bool got_bytes = false;
  const Protocol protocol = Peek(fd, got_bytes);
  if (protocol == Protocol::kUndecided) {
    undetected_[fd] = std::make_unique<UndetectedConnection>(*this, std::move(socket), peer);
  } else if (got_bytes) {
    handler_(protocol, std::move(socket), peer);
  }
}

void Listener::RetryDetection(UndetectedConnection& connection) {
  bool got_bytes = false;
  const Protocol protocol = Peek(connection.socket.get(), got_bytes);
  if (protocol == Protocol::kUndecided) {
    connection.readable.SetEnabled(!got_bytes);
    if (got_bytes) connection.peek_again.Set(kPeekAgainDelay);
    return;
  }
  Fd socket = std::move(connection.socket);
  const SocketAddress peer = connection.peer;
  undetected_.erase(socket.get());
  if (got_bytes) handler_(protocol, std::move(socket), peer);
}

}  // namespace muster::net
