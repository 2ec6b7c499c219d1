#include "server/net/unauthenticated_connections.h"

#include <sys/socket.h>

#include "base/limits.h"
#include "base/socket.h"

namespace muster::net {

bool UnauthenticatedConnections::ShutDown(const Connection& connection) {
  return PeerAddress(connection.fd) == connection.peer && shutdown(connection.fd, SHUT_RDWR) == 0;
}

void UnauthenticatedConnections::Add(int fd, const SocketAddress& peer) {
  if (const auto earlier = by_peer_.find(peer); earlier != by_peer_.end()) Extract(earlier->second);
  if (IsOverLimit(fd)) {
    over_limit_.push_back({fd, peer});
    // These connections use descriptors that the store reserves for itself, so only a few may stay.
    if (over_limit_.size() > kReservedFiles / 4) {
      ShutDown(over_limit_.front());
      over_limit_.pop_front();
    }
    return;
  }
  connections_[++last_serial_] = {fd, peer};
  by_peer_[peer] = last_serial_;
  std::set<Serial>& of_host = by_host_[peer.ip];
  by_count_.erase({of_host.size(), peer.ip});
  of_host.insert(last_serial_);
  by_count_.emplace(of_host.size(), peer.ip);
  if (of_host.size() > per_host_max_) ShutDown(Extract(*of_host.begin()));
  if (connections_.size() > total_max_) ShutDown(Extract(connections_.begin()->first));
}

std::optional<int> UnauthenticatedConnections::Remove(const SocketAddress& peer) {
  const auto found = by_peer_.find(peer);
  if (found == by_peer_.end()) return std::nullopt;
  return Extract(found->second).fd;
}

UnauthenticatedConnections::Connection UnauthenticatedConnections::Extract(Serial serial) {
  const Connection connection = connections_.extract(serial).mapped();
  const Ip& host = connection.peer.ip;
  by_peer_.erase(connection.peer);
  std::set<Serial>& of_host = by_host_.at(host);
  by_count_.erase({of_host.size(), host});
  of_host.erase(serial);
  if (of_host.empty()) {
    by_host_.erase(host);
  } else {
    by_count_.emplace(of_host.size(), host);
  }
  return connection;
}

bool UnauthenticatedConnections::EvictOne() {
  while (!by_count_.empty()) {
    if (ShutDown(Extract(*by_host_.at(by_count_.rbegin()->second).begin()))) return true;
  }
  return false;
}

}  // namespace muster::net
