#include "bench/load/tcp_connection.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/time.h"
#include "bench/fatal_error.h"
#include "bench/load/loopback_socket.h"

namespace muster::bench {

TcpTarget::TcpTarget() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {}

bool TcpTarget::Poll(absl::Time deadline) {
  std::array<epoll_event, 256> events{};
  const auto wait_ms = static_cast<int>(absl::ToInt64Milliseconds(Until(deadline)));
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), wait_ms);
  for (int i = 0; i < count; ++i) {
    static_cast<Event*>(events[static_cast<size_t>(i)].data.ptr)->Raise();
  }
  return count > 0;
}

void TcpConnection::Open(uint16_t port) {
  socket_ = Dial(port);
  epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET, {.ptr = &ready_}};
  Require(epoll_ctl(target_.epoll_.get(), EPOLL_CTL_ADD, socket_.get(), &event) == 0,
          "cannot watch a socket");
}

Task TcpConnection::Send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<size_t>(sent));
      continue;
    }
    if (errno != EAGAIN) Die("cannot send: " + ErrnoText(errno));
    co_await ready_.Next();
    drained_ = false;
  }
}

Task TcpConnection::Fill() {
  static std::array<char, size_t{256} << 10> buffer;
  while (true) {
    if (drained_) co_await ready_.Next();
    const ssize_t got = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    drained_ = got < std::ssize(buffer);
    if (got > 0) {
      input_.append(buffer.data(), static_cast<size_t>(got));
      co_return;
    }
    Require(got < 0 && errno == EAGAIN, "the server closed a connection");
  }
}

Task TcpConnection::Expect(std::string_view bytes, std::string_view what) {
  while (!bytes.empty()) {
    if (input_.empty()) co_await Fill();
    const size_t count = std::min(bytes.size(), input_.size());
    if (!input_.starts_with(bytes.substr(0, count))) {
      Die("the server's answer is not " + std::string(what));
    }
    bytes.remove_prefix(count);
    input_.substr(count).swap(input_);
  }
}

Task TcpConnection::Read(size_t count, std::string& bytes) {
  while (input_.size() < count) co_await Fill();
  bytes = std::exchange(input_, input_.substr(count));
  bytes.resize(count);
}

Task TcpConnection::ReadThrough(std::string_view marker, std::string& bytes) {
  while (input_.find(marker) == std::string::npos) co_await Fill();
  co_await Read(input_.find(marker) + marker.size(), bytes);
}

}  // namespace muster::bench
