// Reads the kernel's table of this host's TCP sockets, which any user may see. It shows who holds a
// port, and which user is behind a local connection.
//
// Any thread may call ReadSocketTables(). AccessControl owns the SocketOwners, which is not
// thread-safe.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "base/address.h"
#include "base/fd.h"

namespace muster::net {

// A row of /proc/net/tcp.
struct SocketRow {
  SocketAddress local;
  SocketAddress remote;
  uint32_t state = 0;
  uid_t uid = 0;
  // Zero once no process holds the socket. Its `uid` then means nothing.
  ino_t inode = 0;
};

// Returns the rows of /proc/net/tcp and /proc/net/tcp6.
std::vector<SocketRow> ReadSocketTables();

// Finds the user behind a connection that comes from this host.
class SocketOwners {
 public:
  SocketOwners();

  // Returns who opened the socket that is connected from `caller` to `callee`, or nullopt if no
  // process holds such a socket.
  std::optional<uid_t> Find(const SocketAddress& caller, const SocketAddress& callee);

 private:
  std::optional<SocketRow> AskKernel(const SocketAddress& caller, const SocketAddress& callee);

  Fd netlink_;
  // Whether the kernel can be asked about a single socket through netlink. gVisor cannot, nor can
  // Linux without tcp_diag, so there the whole table is read.
  bool has_diag_ = false;
};

}  // namespace muster::net
