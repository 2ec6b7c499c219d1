#include "bench/load/loopback_socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/error.h"
#include "base/socket.h"
#include "base/time.h"
#include "bench/fatal_error.h"
#include "bench/load/simulated_client.h"

namespace muster::bench {

Fd Dial(uint16_t port) {
  SocketResult socket = Connect(Ip::Loopback(), port, {Now() + kHangTimeout});
  if (socket.error != 0) Die("cannot connect: " + ErrnoText(socket.error));
  return std::move(socket.fd);
}

Fd DialFromManyHosts(uint16_t port) {
  constexpr uint32_t kConnectionsPerAddress = 256;
  static uint32_t dialled = 0;
  const sockaddr_in source = {
      .sin_family = AF_INET,
      .sin_port = 0,
      .sin_addr = {htonl(INADDR_LOOPBACK + dialled++ / kConnectionsPerAddress)},
      .sin_zero = {}};
  sockaddr_storage target{};
  const socklen_t length = Ip::Loopback().ToSockaddr(port, target);
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  const bool started =
      fd.valid() && setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
      setsockopt(fd.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on) == 0 &&
      bind(fd.get(), reinterpret_cast<const sockaddr*>(&source), sizeof source) == 0 &&
      (connect(fd.get(), reinterpret_cast<sockaddr*>(&target), length) == 0 ||
       errno == EINPROGRESS);
  if (!started) Die("cannot connect: " + ErrnoText(errno));
  Require(AwaitReady(fd.get(), POLLOUT, {Now() + kHangTimeout}), "connecting timed out");
  return fd;
}

}  // namespace muster::bench
