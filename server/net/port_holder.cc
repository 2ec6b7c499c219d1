#include "server/net/port_holder.h"

#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "server/net/socket_table.h"

namespace muster::net {
namespace {

namespace fs = std::filesystem;

struct OpenSocket {
  pid_t pid;
  int fd;
  ino_t inode;
  fs::path link;
};

std::vector<absl::string_view> Words(absl::string_view line) {
  return absl::StrSplit(line, ' ', absl::SkipWhitespace());
}

// Calls `visit` for each entry of `folder` whose name is a number. Errors are ignored, because
// processes come and go during the scan.
void ForEachNumbered(const fs::path& folder,
                     const std::function<void(int, const fs::path&)>& visit) {
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator();
       it.increment(error)) {
    int number = 0;
    if (absl::SimpleAtoi(it->path().filename().string(), &number)) visit(number, it->path());
  }
}

std::vector<OpenSocket> VisibleSockets() {
  std::vector<OpenSocket> sockets;
  ForEachNumbered("/proc", [&sockets](int pid, const fs::path& process) {
    ForEachNumbered(process / "fd", [&sockets, pid](int fd, const fs::path& link) {
      std::error_code error;
      const std::string target = fs::read_symlink(link, error).string();
      absl::string_view digits = target;
      ino_t inode = 0;
      if (absl::ConsumePrefix(&digits, "socket:[") && absl::ConsumeSuffix(&digits, "]") &&
          absl::SimpleAtoi(digits, &inode)) {
        sockets.push_back({pid, fd, inode, link});
      }
    });
  });
  return sockets;
}

std::optional<ProcessInfo> ReadProcess(pid_t pid) {
  constexpr size_t kStartTimeField = 19;  // Counted from the state, which follows the name.
  const std::string folder = absl::StrCat("/proc/", pid);
  const std::string stat_line = ReadFile(folder + "/stat").value_or("");
  const std::vector<absl::string_view> fields =
      Words(absl::string_view(stat_line).substr(stat_line.rfind(')') + 1));
  double start_ticks = 0;
  struct stat owner {};
  if (fields.size() <= kStartTimeField ||
      !absl::SimpleAtod(fields[kStartTimeField], &start_ticks) ||
      stat(folder.c_str(), &owner) != 0) {
    return std::nullopt;
  }
  timespec uptime{};
  clock_gettime(CLOCK_BOOTTIME, &uptime);
  std::string command = ReadFile(folder + "/cmdline").value_or("");
  std::replace(command.begin(), command.end(), '\0', ' ');
  absl::StripAsciiWhitespace(&command);
  return ProcessInfo{pid, UserName(owner.st_uid), command,
                     absl::DurationFromTimespec(uptime) -
                         absl::Seconds(start_ticks / static_cast<double>(sysconf(_SC_CLK_TCK))),
                     fields[0][0]};
}

bool Overlap(const Ip& a, const Ip& b) { return a.is_wildcard() || b.is_wildcard() || a == b; }

bool InThisNetworkNamespace(pid_t pid) {
  std::error_code error;
  return fs::equivalent(absl::StrCat("/proc/", pid, "/ns/net"), "/proc/self/ns/net", error);
}

// Finds a socket that is bound to the port but neither listens nor is connected. /proc/net/tcp does
// not list those, so this copies the descriptor of each unlisted TCP socket and asks for its
// address.
std::optional<SocketRow> FindBoundSocket(const std::vector<OpenSocket>& sockets,
                                         const std::vector<SocketRow>& rows, const Ip& ip,
                                         uint16_t port) {
  std::set<ino_t> listed;
  for (const SocketRow& row : rows) listed.insert(row.inode);
  for (const OpenSocket& socket : sockets) {
    std::array<char, 32> protocol{};
    if (listed.contains(socket.inode) ||
        getxattr(socket.link.c_str(), "system.sockprotoname", protocol.data(),
                 protocol.size() - 1) < 0 ||
        !absl::StartsWith(protocol.data(), "TCP") || !InThisNetworkNamespace(socket.pid)) {
      continue;
    }
    const Fd process(static_cast<int>(syscall(SYS_pidfd_open, socket.pid, 0)));
    const Fd copy(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), socket.fd, 0)));
    struct stat owner {};
    if (copy.valid() && LocalPort(copy.get()) == port && Overlap(LocalIp(copy.get()), ip) &&
        fstat(copy.get(), &owner) == 0) {
      return SocketRow{LocalAddress(copy.get()), {}, TCP_CLOSE, owner.st_uid, socket.inode};
    }
  }
  return std::nullopt;
}

PortHolder::Use UseOf(const SocketRow& row) {
  if (row.state == TCP_LISTEN) return PortHolder::Use::kListening;
  if (row.inode == 0) return PortHolder::Use::kClosing;
  return row.state == TCP_CLOSE ? PortHolder::Use::kBound : PortHolder::Use::kConnected;
}

}  // namespace

std::optional<PortHolder> FindPortHolder(const Ip& ip, uint16_t port) {
  const std::vector<SocketRow> rows = ReadSocketTables();
  const std::vector<OpenSocket> sockets = VisibleSockets();
  std::optional<SocketRow> best;
  for (const SocketRow& row : rows) {
    if (row.local.port == port && Overlap(row.local.ip, ip) && (!best || UseOf(row) < UseOf(*best)))
      best = row;
  }
  if (!best || UseOf(*best) == PortHolder::Use::kClosing) {
    if (const auto bound = FindBoundSocket(sockets, rows, ip, port)) best = bound;
  }
  if (!best) return std::nullopt;

  PortHolder holder = {UseOf(*best), best->local.ip, UserName(best->uid), {}};
  std::set<pid_t> pids;
  for (const OpenSocket& socket : sockets) {
    if (socket.inode != best->inode || !pids.insert(socket.pid).second) continue;
    if (const auto process = ReadProcess(socket.pid)) holder.processes.push_back(*process);
  }
  std::stable_sort(holder.processes.begin(), holder.processes.end(),
                   [](const ProcessInfo& a, const ProcessInfo& b) {
                     return a.age > b.age + absl::Milliseconds(5);
                   });
  return holder;
}

}  // namespace muster::net
