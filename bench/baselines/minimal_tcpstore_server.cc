// `bench epoll`: the cheapest possible server of the TCPStore protocol, as a baseline. It has one
// thread, makes one read and one write each time that a connection is ready, and implements only
// the operations that the load driver sends. It trusts its input.
#include <sys/epoll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/error.h"
#include "base/socket.h"
#include "bench/fatal_error.h"
#include "bench/subcommands.h"
#include "bench/tcpstore_encoding.h"

namespace muster::bench {
namespace {

// Reads fields from the front of a request. `complete` becomes false if the input ends too soon.
struct FieldReader {
  absl::string_view rest;
  bool complete = true;

  absl::string_view Bytes(size_t count) {
    complete = complete && rest.size() >= count;
    if (!complete) return {};
    const absl::string_view bytes = rest.substr(0, count);
    rest.remove_prefix(count);
    return bytes;
  }
  int64_t Number() {
    int64_t number = 0;
    const absl::string_view bytes = Bytes(sizeof number);
    if (complete) std::memcpy(&number, bytes.data(), sizeof number);
    return number;
  }
  absl::string_view Blob() { return Bytes(static_cast<size_t>(Number())); }
};

class MinimalTcpStore {
 public:
  explicit MinimalTcpStore(uint16_t port) : listener_(Listen(Ip::Loopback(), port).fd) {
    Require(listener_.valid(), "cannot listen");
    WatchInput(listener_.get());
  }

  void HandleEvents() {
    const int count = epoll_wait(epoll_.get(), events_.data(), kEventsMax, -1);
    for (int i = 0; i < count; ++i) {
      const int fd = events_[static_cast<size_t>(i)].data.fd;
      fd == listener_.get() ? AcceptAll() : Read(connections_[static_cast<size_t>(fd)]);
    }
  }

 private:
  static constexpr int kEventsMax = 1024;

  struct Connection {
    Fd socket;
    std::string input;
    std::string output;
  };
  struct Key {
    bool written = false;
    std::string value;
    int64_t count = 0;
    std::vector<Connection*> waiters;
  };

  void WatchInput(int fd) {
    epoll_event event = {EPOLLIN, {.fd = fd}};
    epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event);
  }

  void AcceptAll() {
    for (Fd socket; (socket = Accept(listener_.get()).fd).valid();) {
      const auto index = static_cast<size_t>(socket.get());
      if (connections_.size() <= index) connections_.resize(index + 1);
      WatchInput(socket.get());
      connections_[index].socket = std::move(socket);
    }
  }

  void Read(Connection& connection) {
    const ssize_t got = recv(connection.socket.get(), buffer_.data(), buffer_.size(), 0);
    if (got <= 0) {
      connection = {};
      return;
    }
    absl::string_view rest = connection.input.append(buffer_.data(), static_cast<size_t>(got));
    for (FieldReader fields = {rest}; !rest.empty() && Handle(connection, fields);)
      rest = fields.rest;
    connection.input.erase(0, connection.input.size() - rest.size());
    Flush(connection);
  }

  // Returns false, having done nothing, if the request is incomplete.
  bool Handle(Connection& connection, FieldReader& fields) {
    const auto op = static_cast<TcpStoreOp>(fields.Bytes(1)[0]);
    if (op == TcpStoreOp::kValidate || op == TcpStoreOp::kPing) {
      const absl::string_view word = fields.Bytes(4);
      if (op == TcpStoreOp::kPing) connection.output.append(word.data(), word.size());
      return fields.complete;
    }
    if (op == TcpStoreOp::kWait) fields.Number();  // The number of keys, which is always one.
    const absl::string_view name = fields.Blob();
    const absl::string_view value = op == TcpStoreOp::kSet ? fields.Blob() : "";
    const int64_t number =
        op == TcpStoreOp::kAdd || op == TcpStoreOp::kBarrier ? fields.Number() : 0;
    if (!fields.complete) return false;

    Key& key = keys_[name];
    if (op == TcpStoreOp::kSet) {
      key.written = true;
      key.value = std::string(value);
      Release(key);
    } else if (op == TcpStoreOp::kGet) {
      AppendBlob(connection.output, key.value);
    } else if (op == TcpStoreOp::kAdd) {
      AppendInteger(connection.output, key.count += number);
    } else {
      Require(op == TcpStoreOp::kWait || op == TcpStoreOp::kBarrier,
              "the floor lacks that operation");
      key.waiters.push_back(&connection);
      if (op == TcpStoreOp::kWait ? key.written : ++key.count >= number) Release(key);
    }
    return true;
  }

  static void Release(Key& key) {
    for (Connection* waiter : key.waiters) {
      waiter->output += '\0';
      Flush(*waiter);
    }
    key.waiters.clear();
  }

  static void Flush(Connection& connection) {
    if (connection.output.empty()) return;
    const ssize_t sent = send(connection.socket.get(), connection.output.data(),
                              connection.output.size(), MSG_NOSIGNAL);
    Require(sent == std::ssize(connection.output), "a reply did not fit the socket's buffer");
    connection.output.clear();
  }

  const Fd epoll_{epoll_create1(EPOLL_CLOEXEC)};
  const Fd listener_;
  std::array<epoll_event, kEventsMax> events_{};
  std::array<char, 65536> buffer_{};
  // Indexed by file descriptor.
  std::deque<Connection> connections_;
  absl::flat_hash_map<std::string, Key> keys_;
};

}  // namespace

void ServeMinimalTcpStore(uint16_t port) {
  MinimalTcpStore server(port);
  while (true) server.HandleEvents();
}

}  // namespace muster::bench
