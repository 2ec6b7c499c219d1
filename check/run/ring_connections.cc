#include "check/run/ring_connections.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::check {
namespace {

constexpr absl::Duration kDialTimeout = absl::Seconds(4);
constexpr absl::Duration kGreetingTimeout = absl::Seconds(1);
constexpr int kPollMilliseconds = 100;

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

std::string RingConnections::Peer::Describe() const {
  return absl::StrCat("rank ", rank, " (", host, ")");
}

std::string RingConnections::Greeting(int rank) const {
  return absl::StrFormat("%s %8d", secret_, rank);
}

absl::StatusOr<std::vector<std::string>> RingConnections::TellNeighbours(const std::string& name,
                                                                         const std::string& value) {
  Client& client = watchdog_.client();
  const auto key_of = [&name](int rank) { return absl::StrCat(name, "/", rank); };
  MUSTER_RETURN_IF_ERROR(client.Set(key_of(rank_), value));
  // Unlike a wait for keys, a barrier fails as soon as a rank is lost, and names that rank.
  MUSTER_RETURN_IF_ERROR(client.Barrier(name, {watchdog_.remaining()}));
  return client.MultiGet({key_of(next_.rank), key_of(previous_.rank)}, watchdog_.remaining());
}

absl::Status RingConnections::ExchangeAddresses() {
  Client& client = watchdog_.client();
  const Membership me = client.membership().value_or(Membership());
  rank_ = me.rank;
  MUSTER_ASSIGN_OR_RETURN(secret_,
                          client.Broadcast("ring/id", RandomHex(32), {watchdog_.remaining()}));
  next_.rank = (me.rank + 1) % me.world_size;
  previous_.rank = (me.rank + me.world_size - 1) % me.world_size;
  const std::string network = NetworkIdentity();
  MUSTER_ASSIGN_OR_RETURN(const auto networks, TellNeighbours("ring/network", network));
  const bool previous_is_local = networks[1] == network;

  SocketResult listener = Listen(previous_is_local ? Ip::Loopback() : Ip(), 0);
  if (listener.error != 0)
    return Failure("cannot listen for the ring: " + ErrnoText(listener.error));
  listener_ = std::move(listener.fd);
  const std::string contact =
      absl::StrCat(HostName(), "\n", LocalPort(listener_.get()), "\n",
                   previous_is_local ? Ip::Loopback().ToString() : address_);
  MUSTER_ASSIGN_OR_RETURN(const auto contacts, TellNeighbours("ring/addresses", contact));
  for (size_t i = 0; Peer * peer : {&next_, &previous_}) {
    const std::vector<std::string> lines = absl::StrSplit(contacts[i++], '\n');
    uint32_t port = 0;
    if (lines.size() != 3 || !absl::SimpleAtoi(lines[1], &port)) {
      return Failure(absl::StrCat("rank ", peer->rank, " sent a malformed address"));
    }
    *peer = {peer->rank, lines[0], static_cast<uint16_t>(port),
             absl::StrSplit(lines[2], ' ', absl::SkipEmpty())};
  }
  return absl::OkStatus();
}

absl::Status RingConnections::Connect() {
  MUSTER_RETURN_IF_ERROR(DialNext());
  return watchdog_.Await("the wait for a call from " + previous_.Describe(), [this] {
    AcceptPrevious();
    return from_previous_.valid();
  });
}

absl::Status RingConnections::DialNext() {
  Error error = Failure("cannot connect to " + next_.Describe());
  for (const std::string& address : next_.addresses) {
    const std::optional<Ip> ip = Ip::Parse(address);
    if (!ip) continue;
    // Every rank dials at once, so each must keep accepting while it waits for its own connection
    // to be accepted.
    const Deadline deadline = {Now() + std::min(kDialTimeout, watchdog_.remaining()), [this] {
                                 AcceptPrevious();
                                 return false;
                               }};
    SocketResult socket = muster::Connect(*ip, next_.port, deadline);
    const std::string where = Endpoint{address, next_.port}.ToString();
    if (socket.error != 0) {
      error.Note(absl::StrCat(where, ": ",
                              socket.error == ETIMEDOUT ? "no answer" : ErrnoText(socket.error)));
    } else if (const std::string expected = Greeting(next_.rank);
               SendAll(socket.fd.get(), Greeting(rank_), deadline) &&
               ReceiveUpTo(socket.fd.get(), expected.size(), deadline) == expected) {
      to_next_ = std::move(socket.fd);
      return absl::OkStatus();
    } else {
      error.Note(where + ": connected, but that rank did not answer there");
    }
    MUSTER_RETURN_IF_ERROR(watchdog_.Check("connecting to " + next_.Describe()));
  }
  return error.Hint("ranks dial each other on random ports, so allow all TCP between the hosts");
}

void RingConnections::AcceptPrevious() {
  SocketResult socket = Accept(listener_.get());
  if (socket.error != 0) return;
  const Deadline deadline = {Now() + kGreetingTimeout};
  const std::string expected = Greeting(previous_.rank);
  // A later connection replaces an earlier one, which the previous rank must have given up on.
  if (ReceiveUpTo(socket.fd.get(), expected.size(), deadline) == expected &&
      SendAll(socket.fd.get(), Greeting(rank_), deadline)) {
    from_previous_ = std::move(socket.fd);
  }
}

absl::Status RingConnections::Exchange(absl::string_view doing, std::span<const std::byte> out,
                                       std::span<std::byte> in, bool relay) {
  const auto broken = [doing](const Peer& peer, const std::string& why) -> absl::Status {
    return Error(absl::StatusCode::kAborted,
                 absl::StrCat(doing, " lost its connection with ", peer.Describe(), ": ", why));
  };
  size_t sent = 0;
  size_t received = 0;
  while (sent < out.size() || received < in.size()) {
    const size_t sendable = (relay ? received : out.size()) - sent;
    std::array<pollfd, 2> fds = {{{sendable > 0 ? to_next_.get() : -1, POLLOUT, 0},
                                  {received < in.size() ? from_previous_.get() : -1, POLLIN, 0}}};
    poll(fds.data(), fds.size(), kPollMilliseconds);
    if (fds[0].revents != 0) {
      const ssize_t count = send(to_next_.get(), &out[sent], sendable, MSG_NOSIGNAL);
      if (count < 0 && !WouldBlock()) return broken(next_, ErrnoText(errno));
      sent += static_cast<size_t>(std::max<ssize_t>(count, 0));
    }
    if (fds[1].revents != 0) {
      const ssize_t count = recv(from_previous_.get(), &in[received], in.size() - received, 0);
      if (count == 0) return broken(previous_, "it hung up");
      if (count < 0 && !WouldBlock()) return broken(previous_, ErrnoText(errno));
      received += static_cast<size_t>(std::max<ssize_t>(count, 0));
    }
    if (const absl::Status status = watchdog_.Check(doing); !status.ok()) {
      return Error(status).Note(received < in.size()
                                    ? "it was waiting for data from " + previous_.Describe()
                                    : "it was waiting to send to " + next_.Describe());
    }
  }
  return absl::OkStatus();
}

}  // namespace muster::check
