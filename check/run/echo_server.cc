#include "check/run/echo_server.h"

#include <poll.h>
#include <sys/socket.h>

#include <future>
#include <list>

#include "absl/time/clock.h"
#include "base/error.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster::check {
namespace {

constexpr size_t kConnectionsMax = 128;

void Echo(const Fd& socket, const std::string& greeting) {
  const Deadline deadline = {Now() + 2 * kDialStepTimeout};
  if (!SendAll(socket.get(), greeting, deadline)) return;
  SendAll(socket.get(), ReceiveUpTo(socket.get(), kEchoBytes, deadline), deadline);
}

}  // namespace

absl::StatusOr<std::unique_ptr<EchoServer>> EchoServer::Start(const Ip& bind,
                                                              std::string greeting) {
  SocketResult socket = Listen(bind, 0);
  if (socket.error != 0)
    return Failure("cannot listen for other nodes: " + ErrnoText(socket.error));
  std::unique_ptr<EchoServer> server(new EchoServer);
  server->greeting_ = std::move(greeting);
  server->socket_ = std::move(socket.fd);
  server->thread_ = std::thread(&EchoServer::Run, server.get());
  return server;
}

EchoServer::~EchoServer() {
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

uint16_t EchoServer::port() const { return LocalPort(socket_.get()); }

void EchoServer::Run() {
  std::list<std::future<void>> connections;
  for (pollfd listener = {socket_.get(), POLLIN, 0};
       poll(&listener, 1, -1) < 0 || (listener.revents & POLLHUP) == 0;) {
    connections.remove_if([](const auto& connection) {
      return connection.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    SocketResult accepted =
        connections.size() < kConnectionsMax ? Accept(socket_.get()) : SocketResult{Fd(), EAGAIN};
    if (accepted.error == 0) {
      connections.push_back(
          std::async(std::launch::async, Echo, std::move(accepted.fd), greeting_));
    } else {
      absl::SleepFor(absl::Milliseconds(1));
    }
  }
}

}  // namespace muster::check
