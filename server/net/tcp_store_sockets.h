// Moves bytes between the sockets of PyTorch's TCPStore clients and the core, which implements the
// protocol (server/core/torch/).
//
// The ConnectionRouter owns the TcpStoreSockets object, which owns its connections. Only the event
// loop's callbacks may call it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/fd.h"
#include "server/runtime/engine.h"

namespace muster::net {

class TcpStoreSockets {
 public:
  TcpStoreSockets(EventLoop& loop, runtime::Engine& engine);
  ~TcpStoreSockets();

  // Takes over a connection to the port of `job`. Unless `admitted_to_job` is set, the client may
  // use only the keys of an attempt whose key prefix it knows.
  void Adopt(Fd socket, const Ip& peer, const std::string& job, bool admitted_to_job);

 private:
  class Connection;

  EventLoop& loop_;
  runtime::Engine& engine_;
  std::vector<char> read_buffer_;
  absl::flat_hash_map<const Connection*, std::unique_ptr<Connection>> connections_;
};

}  // namespace muster::net
