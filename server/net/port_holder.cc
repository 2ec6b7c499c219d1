#include "server/net/port_holder.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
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
#include "base/socket.h"

namespace muster::net {
namespace {

namespace fs = std::filesystem;

// A row of /proc/net/tcp.
struct SocketRow {
  Ip ip;
  uint32_t port = 0;
  uint32_t state = 0;
  uid_t uid = 0;
  ino_t inode = 0;
};

struct OpenSocket {
  pid_t pid;
  int fd;
  ino_t inode;
  fs::path link;
};

std::vector<absl::string_view> Words(absl::string_view line) {
  return absl::StrSplit(line, ' ', absl::SkipWhitespace());
}

// The kernel prints an address as 32-bit words in host order.
Ip ParseTableIp(absl::string_view hex) {
  std::array<uint32_t, 4> words{};
  for (size_t i = 0; i < words.size() && i * 8 < hex.size(); ++i) {
    if (!absl::SimpleHexAtoi(hex.substr(i * 8, 8), &words[i])) return {};
  }
  sockaddr_in v4{};
  v4.sin_family = AF_INET;
  v4.sin_addr.s_addr = words[0];
  sockaddr_in6 v6{};
  v6.sin6_family = AF_INET6;
  std::memcpy(&v6.sin6_addr, words.data(), sizeof words);
  return Ip::FromSockaddr(hex.size() == 8 ? reinterpret_cast<sockaddr*>(&v4)
                                          : reinterpret_cast<sockaddr*>(&v6))
      .value_or(Ip());
}

std::vector<SocketRow> ReadSocketTables() {
  std::vector<SocketRow> rows;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string table = ReadFile(path).value_or("");
    for (const absl::string_view line : absl::StrSplit(table, '\n')) {
      const std::vector<absl::string_view> words = Words(line);
      if (words.size() < 10) continue;
      const std::pair<absl::string_view, absl::string_view> local = absl::StrSplit(words[1], ':');
      SocketRow row;
      if (absl::SimpleHexAtoi(local.second, &row.port) &&
          absl::SimpleHexAtoi(words[3], &row.state) && absl::SimpleAtoi(words[7], &row.uid) &&
          absl::SimpleAtoi(words[9], &row.inode)) {
        row.ip = ParseTableIp(local.first);
        rows.push_back(row);
      }
    }
  }
  return rows;
}

// Calls `visit` for each entry with a number for its name. Processes come and go meanwhile.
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

std::string UserName(uid_t uid) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_name : absl::StrCat(uid);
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

bool InThisNetwork(pid_t pid) {
  std::error_code error;
  return fs::equivalent(absl::StrCat("/proc/", pid, "/ns/net"), "/proc/self/ns/net", error);
}

// A socket that is bound but neither listening nor connected is in no table, so look at each TCP
// socket that is in none, through a copy of its descriptor.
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
        !absl::StartsWith(protocol.data(), "TCP") || !InThisNetwork(socket.pid)) {
      continue;
    }
    const Fd process(static_cast<int>(syscall(SYS_pidfd_open, socket.pid, 0)));
    const Fd copy(static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), socket.fd, 0)));
    struct stat owner {};
    if (copy.valid() && LocalPort(copy.get()) == port && Overlap(LocalIp(copy.get()), ip) &&
        fstat(copy.get(), &owner) == 0) {
      return SocketRow{LocalIp(copy.get()), port, TCP_CLOSE, owner.st_uid, socket.inode};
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
    if (row.port == port && Overlap(row.ip, ip) && (!best || UseOf(row) < UseOf(*best))) best = row;
  }
  if (!best || UseOf(*best) == PortHolder::Use::kClosing) {
    if (const auto bound = FindBoundSocket(sockets, rows, ip, port)) best = bound;
  }
  if (!best) return std::nullopt;

  PortHolder holder = {UseOf(*best), best->ip, UserName(best->uid), {}};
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
