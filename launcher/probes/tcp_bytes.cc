#include "launcher/probes/tcp_bytes.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/fd.h"

namespace muster::launcher {
namespace {

constexpr uint32_t kEstablishedState = 1;
constexpr size_t kNetlinkBufferBytes = 32768;

// Returns the start of `bytes` as a T, with zeros for whatever an older kernel leaves out.
template <typename T>
T Load(absl::string_view bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
  return value;
}

// Returns what follows a record of `length` bytes, which netlink pads to a multiple of four.
absl::string_view After(absl::string_view bytes, size_t length) {
  return absl::ClippedSubstr(bytes, std::max<size_t>((length + 3) / 4 * 4, 4));
}

void AddConnection(absl::string_view message, std::map<uint64_t, uint64_t>& bytes) {
  for (absl::string_view rest = After(message, sizeof(inet_diag_msg)); !rest.empty();) {
    const auto attribute = Load<nlattr>(rest);
    if (attribute.nla_type == INET_DIAG_INFO) {
      const auto info = Load<tcp_info>(After(rest.substr(0, attribute.nla_len), sizeof attribute));
      bytes[Load<inet_diag_msg>(message).idiag_inode] =
          info.tcpi_bytes_acked + info.tcpi_bytes_received;
    }
    rest = After(rest, attribute.nla_len);
  }
}

void AddFamily(uint8_t family, std::map<uint64_t, uint64_t>& bytes) {
  const Fd kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
               {family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, 1 << kEstablishedState, {}}};
  send(kernel.get(), &request, sizeof request, 0);
  std::string buffer(kNetlinkBufferBytes, '\0');
  for (ssize_t got = 0; (got = recv(kernel.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    for (absl::string_view rest(buffer.data(), static_cast<size_t>(got)); !rest.empty();) {
      const auto header = Load<nlmsghdr>(rest);
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return;
      AddConnection(After(rest.substr(0, header.nlmsg_len), sizeof header), bytes);
      rest = After(rest, header.nlmsg_len);
    }
  }
}

}  // namespace

std::map<uint64_t, uint64_t> ReadTcpBytes() {
  std::map<uint64_t, uint64_t> bytes;
  AddFamily(AF_INET, bytes);
  AddFamily(AF_INET6, bytes);
  return bytes;
}

std::vector<uint64_t> FindSockets(pid_t pid) {
  namespace fs = std::filesystem;
  std::vector<uint64_t> inodes;
  std::error_code error;
  for (fs::directory_iterator it(absl::StrCat("/proc/", pid, "/fd"), error), last;
       !error && it != last; it.increment(error)) {
    std::error_code closed;
    const std::string target = fs::read_symlink(it->path(), closed);
    absl::string_view number = absl::StripSuffix(target, "]");
    uint64_t inode = 0;
    if (absl::ConsumePrefix(&number, "socket:[") && absl::SimpleAtoi(number, &inode))
      inodes.push_back(inode);
  }
  return inodes;
}

}  // namespace muster::launcher
