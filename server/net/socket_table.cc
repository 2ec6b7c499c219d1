#include "server/net/socket_table.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/file_io.h"
#include "base/socket.h"

namespace muster::net {
namespace {

// The kernel prints an address as 32-bit words in host order, a colon, and the port.
SocketAddress ParseTableAddress(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(text, ':');
  const absl::string_view hex = parts.first;
  std::array<uint32_t, 4> words{};
  uint32_t port = 0;
  if (!absl::SimpleHexAtoi(parts.second, &port)) return {};
  for (size_t i = 0; i < words.size() && i * 8 < hex.size(); ++i) {
    if (!absl::SimpleHexAtoi(hex.substr(i * 8, 8), &words[i])) return {};
  }
  sockaddr_in v4{};
  v4.sin_family = AF_INET;
  v4.sin_addr.s_addr = words[0];
  sockaddr_in6 v6{};
  v6.sin6_family = AF_INET6;
  std::memcpy(&v6.sin6_addr, words.data(), sizeof words);
  return {Ip::FromSockaddr(hex.size() == 8 ? reinterpret_cast<sockaddr*>(&v4)
                                           : reinterpret_cast<sockaddr*>(&v6))
              .value_or(Ip()),
          static_cast<uint16_t>(port)};
}

void CopyIp(const Ip& ip, void* target) {
  sockaddr_storage storage{};
  ip.ToSockaddr(0, storage);
  if (ip.is_v4()) {
    std::memcpy(target, &reinterpret_cast<sockaddr_in&>(storage).sin_addr, sizeof(in_addr));
  } else {
    std::memcpy(target, &reinterpret_cast<sockaddr_in6&>(storage).sin6_addr, sizeof(in6_addr));
  }
}

}  // namespace

std::vector<SocketRow> ReadSocketTables() {
  std::vector<SocketRow> rows;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string table = ReadFile(path).value_or("");
    for (const absl::string_view line : absl::StrSplit(table, '\n')) {
      const std::vector<absl::string_view> words =
          absl::StrSplit(line, ' ', absl::SkipWhitespace());
      if (words.size() < 10) continue;
      SocketRow row = {ParseTableAddress(words[1]), ParseTableAddress(words[2])};
      if (absl::SimpleHexAtoi(words[3], &row.state) && absl::SimpleAtoi(words[7], &row.uid) &&
          absl::SimpleAtoi(words[9], &row.inode)) {
        rows.push_back(row);
      }
    }
  }
  return rows;
}

SocketOwners::SocketOwners()
    : netlink_(socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)) {
  // This tests whether netlink works. Asked for a connection that does not exist, the kernel
  // returns the socket that listens at that address.
  const SocketResult listener = Listen(Ip::Loopback(), 0);
  has_diag_ = AskKernel(LocalAddress(listener.fd.get()), {Ip::Loopback(), 1}).has_value();
}

std::optional<SocketRow> SocketOwners::AskKernel(const SocketAddress& caller,
                                                 const SocketAddress& callee) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = caller.ip.is_v4() ? AF_INET : AF_INET6;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = htons(caller.port);
  id.idiag_dport = htons(callee.port);
  CopyIp(caller.ip, &id.idiag_src);
  CopyIp(callee.ip, &id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  // The kernel answers before send() returns.
  if (send(netlink_.get(), &request, sizeof request, 0) != sizeof request ||
      recv(netlink_.get(), &reply, sizeof reply, 0) != sizeof reply ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
      reply.body.id.idiag_sport != id.idiag_sport) {
    return std::nullopt;
  }
  return SocketRow{caller, callee, reply.body.idiag_state, reply.body.idiag_uid,
                   reply.body.idiag_inode};
}

std::optional<uid_t> SocketOwners::Find(const SocketAddress& caller, const SocketAddress& callee) {
  std::optional<SocketRow> found;
  if (has_diag_) {
    found = AskKernel(caller, callee);
  } else {
    for (const SocketRow& row : ReadSocketTables()) {
      if (row.local == caller && row.remote == callee) found = row;
    }
  }
  if (!found || found->inode == 0 || found->state == TCP_LISTEN) return std::nullopt;
  return found->uid;
}

}  // namespace muster::net
