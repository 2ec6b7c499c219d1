// Accepts connections on one port, detects each one's protocol by peeking at its first bytes, and
// passes it on with those bytes unread.
//
// gRPC's own listener is not used, because it silently shares a port with another process, hides
// why a bind failed, and stops for good when descriptors run out.
//
// The Server owns the Listener of the main port, and JobPorts owns the others. Once the event loop
// runs, only its callbacks may create or destroy one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/address.h"
#include "base/fd.h"
#include "base/system/event_loop.h"
#include "server/net/protocol_detection.h"
#include "server/net/unauthenticated_connections.h"

namespace muster::net {

class Listener {
 public:
  using Handler = std::function<void(Protocol protocol, Fd socket, const SocketAddress& peer)>;

  // Starts accepting on `socket`. Every new connection is added to `unauthenticated`, and is closed
  // unless it shows its protocol within `first_bytes_timeout`.
  Listener(EventLoop& loop, UnauthenticatedConnections& unauthenticated, Fd socket,
           absl::Duration first_bytes_timeout, Handler handler,
           std::function<void(std::string)> warn);
  ~Listener();

 private:
  // A connection that has not yet sent enough bytes to show its protocol.
  struct UndetectedConnection;

  // A connection that arrived when the store was full. An unauthenticated connection has been shut
  // down for it, and it waits until that one's descriptor is closed.
  struct ConnectionAwaitingEviction {
    Fd socket;
    SocketAddress peer;
    int checks = 0;
  };

  void AcceptAll();
  void CheckEviction();
  void StartDetection(Fd socket, const SocketAddress& peer);
  void RetryDetection(UndetectedConnection& connection);

  EventLoop& loop_;
  UnauthenticatedConnections& unauthenticated_;
  const Fd socket_;
  const absl::Duration first_bytes_timeout_;
  const Handler handler_;
  const std::function<void(std::string)> warn_;
  Watch watch_;
  Alarm resume_alarm_;
  Alarm eviction_alarm_;
  // While this holds a socket, no other connection is accepted.
  ConnectionAwaitingEviction awaiting_eviction_;
  // Set once accept() has run out of descriptors or memory, so that this is logged only once until
  // the backlog is cleared.
  bool out_of_resources_ = false;
  // Keyed by descriptor.
  std::map<int, std::unique_ptr<UndetectedConnection>> undetected_;
};

}  // namespace muster::net
