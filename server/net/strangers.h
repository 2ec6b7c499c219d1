// The connections that have yet to show that they may use the store, and the limits on them.
//
// Past a limit the oldest is shut down, so that strangers cannot keep members out. Whoever owns
// that socket, which may be gRPC, then sees it end. Belongs to the loop's thread.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <set>

#include "base/address.h"

namespace muster::net {

class Strangers {
 public:
  Strangers(size_t per_host_max, size_t in_all_max)
      : per_host_max_(per_host_max), in_all_max_(in_all_max) {}

  // gRPC does not say when it closes a connection. But the kernel gives out the lowest free
  // descriptor, so one that is this high or higher means that the store is full.
  void set_descriptor_limit(uint64_t limit) { descriptor_limit_ = limit; }

  bool IsPastLimit(int fd) const { return static_cast<uint64_t>(fd) >= descriptor_limit_; }
  // Shuts down the oldest connection of the host that has the most, so that a flood displaces only
  // itself. Returns false if there is none.
  bool MakeRoom();

  // Takes note of a new connection.
  void Add(int fd, const SocketAddress& peer);
  // False if the store was full of members when that connection came. It may then only be told so.
  bool HasRoom(const SocketAddress& peer) const { return by_peer_.contains(peer); }
  // The connection has shown its right. Returns its descriptor, unless it had done so before.
  std::optional<int> Remove(const SocketAddress& peer);

 private:
  struct Connection {
    int fd;
    SocketAddress peer;
  };
  using Serial = uint64_t;

  // Returns false if it has been closed meanwhile.
  static bool ShutDown(const Connection& connection);
  Connection Take(Serial serial);

  const size_t per_host_max_;
  const size_t in_all_max_;
  uint64_t descriptor_limit_ = std::numeric_limits<uint64_t>::max();
  Serial last_serial_ = 0;
  // Oldest first. Some may have been closed.
  std::map<Serial, Connection> connections_;
  std::map<SocketAddress, Serial> by_peer_;
  std::map<Ip, std::set<Serial>> by_host_;
  // Hosts, by their number of connections.
  std::set<std::pair<size_t, Ip>> by_count_;
  std::deque<Connection> without_room_;
};

}  // namespace muster::net
