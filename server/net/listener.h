// Accepts connections on one port, and hands each on once its protocol is known, with its first
// bytes unread. gRPC's own listener would share the port silently, hide why a bind failed, and stop
// for good when descriptors run out.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/address.h"
#include "base/fd.h"
#include "base/system/event_loop.h"
#include "server/net/sniff.h"
#include "server/net/strangers.h"

namespace muster::net {

class Listener {
 public:
  using Handler = std::function<void(Protocol protocol, Fd socket, const SocketAddress& peer)>;

  // A connection that does not show its protocol within `first_bytes` is closed. Every new one is
  // added to `strangers`.
  Listener(EventLoop& loop, Strangers& strangers, Fd socket, absl::Duration first_bytes,
           Handler handler, std::function<void(std::string)> warn);
  ~Listener();

 private:
  struct Newcomer;

  // A connection that came when the store was full, and for which a stranger's is being closed.
  struct Waiting {
    Fd socket;
    SocketAddress peer;
    int looks = 0;
  };

  void AcceptAll();
  void LookForRoom();
  void Take(Fd socket, const SocketAddress& peer);
  void Examine(Newcomer& newcomer);

  EventLoop& loop_;
  Strangers& strangers_;
  const Fd socket_;
  const absl::Duration first_bytes_;
  const Handler handler_;
  const std::function<void(std::string)> warn_;
  Watch watch_;
  Alarm resume_;
  Alarm look_for_room_;
  // While it has a socket, no other is accepted.
  Waiting waiting_;
  bool starved_ = false;
  // By descriptor.
  std::map<int, std::unique_ptr<Newcomer>> newcomers_;
};

}  // namespace muster::net
