// Tracks the connections that have not authenticated yet, and limits their number for each host and
// in total.
//
// When a limit is passed, the oldest is shut down, so that unauthenticated callers cannot keep
// members out. This class never closes a socket: its owner, which may be gRPC, sees it end and
// closes it.
//
// The ConnectionRouter owns it. Only the event loop's callbacks may call it once the loop runs.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <set>

#include "base/address.h"

namespace muster::net {

class UnauthenticatedConnections {
 public:
  UnauthenticatedConnections(size_t per_host_max, size_t total_max)
      : per_host_max_(per_host_max), total_max_(total_max) {}

  // Sets the descriptor number at which the store counts as full. Connections cannot simply be
  // counted, because gRPC does not say when it closes one. But the kernel hands out the lowest free
  // descriptor, so a new one at or above `limit` shows that all lower ones are in use.
  void set_descriptor_limit(uint64_t limit) { descriptor_limit_ = limit; }

  bool IsOverLimit(int fd) const { return static_cast<uint64_t>(fd) >= descriptor_limit_; }
  // Shuts down the oldest connection of the host that has the most, so that a flood displaces only
  // its own connections. Returns false if there is none to shut down.
  bool EvictOne();

  // Starts tracking a new connection, and shuts down an older one if that passes a limit.
  void Add(int fd, const SocketAddress& peer);
  // Returns false if the store was full of authenticated connections when this one arrived. Such a
  // connection may only be told that the store is full.
  bool WasWithinLimit(const SocketAddress& peer) const { return by_peer_.contains(peer); }
  // Stops tracking a connection that has authenticated. Returns its descriptor, or nullopt if it is
  // not tracked, as on its second call.
  std::optional<int> Remove(const SocketAddress& peer);

 private:
  struct Connection {
    int fd;
    SocketAddress peer;
  };
  using Serial = uint64_t;

  // Returns false, and does nothing, if the descriptor has since been closed or reused.
  static bool ShutDown(const Connection& connection);
  // Removes a connection from all the indexes, and returns it.
  Connection Extract(Serial serial);

  const size_t per_host_max_;
  const size_t total_max_;
  uint64_t descriptor_limit_ = std::numeric_limits<uint64_t>::max();
  Serial last_serial_ = 0;
  // The tracked connections, oldest first. Their owners may have closed some of them.
  std::map<Serial, Connection> connections_;
  std::map<SocketAddress, Serial> by_peer_;
  std::map<Ip, std::set<Serial>> by_host_;
  // The hosts, ordered by their number of connections.
  std::set<std::pair<size_t, Ip>> by_count_;
  // The latest connections that arrived when the store was full, oldest first.
  std::deque<Connection> over_limit_;
};

}  // namespace muster::net
