#include "launcher/process/output_fd_passing.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster::launcher {
namespace {

// A packet holds this header, and then the prefix and the filters, separated by NULs. They come
// from the command line, so they contain no NUL themselves. The packet's descriptors are the
// route's `source`, `file` and `filtered`, in that order, without those that the route lacks.
struct RouteHeader {
  int console;
  bool has_file;
  bool has_filtered;
  bool has_prefix;
};

using RouteDescriptors = std::array<int, 3>;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(RouteDescriptors))> bytes{};
};

// This is more than one packet can hold on a socket with the default buffer size.
constexpr size_t kRouteTextBytesMax = size_t{256} << 10;

}  // namespace

bool SendOutputRoute(int socket, const OutputRoute& route) {
  RouteHeader header = {route.console, route.file.valid(), route.filtered.valid(),
                        route.prefix.has_value()};
  std::string text = route.prefix.value_or("");
  for (const std::string& filter : route.filters) absl::StrAppend(&text, std::string(1, 0), filter);
  std::vector<int> fds = {route.source.get(), route.file.get(), route.filtered.get()};
  std::erase(fds, -1);
  const size_t fd_bytes = fds.size() * sizeof(int);

  std::array<iovec, 2> parts = {{{&header, sizeof header}, {text.data(), text.size()}}};
  ControlBuffer control;
  const msghdr message = {
      nullptr, 0, parts.data(), parts.size(), control.bytes.data(), CMSG_SPACE(fd_bytes), 0};
  cmsghdr* const rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(fd_bytes);
  std::memcpy(CMSG_DATA(rights), fds.data(), fd_bytes);
  return sendmsg(socket, &message, MSG_NOSIGNAL) > 0;
}

std::optional<OutputRoute> ReceiveOutputRoute(int socket) {
  RouteHeader header{};
  std::string text(kRouteTextBytesMax, 0);
  std::array<iovec, 2> parts = {{{&header, sizeof header}, {text.data(), text.size()}}};
  ControlBuffer control;
  msghdr message = {nullptr,        0, parts.data(), parts.size(), control.bytes.data(),
                    sizeof control, 0};
  const ssize_t got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  const cmsghdr* const rights = CMSG_FIRSTHDR(&message);
  if (got < static_cast<ssize_t>(sizeof header) || rights == nullptr) return std::nullopt;
  RouteDescriptors fds = {-1, -1, -1};
  std::memcpy(fds.data(), CMSG_DATA(rights), std::min(rights->cmsg_len - CMSG_LEN(0), sizeof fds));
  text.resize(static_cast<size_t>(got) - sizeof header);
  const std::vector<std::string> words = absl::StrSplit(text, '\0');

  OutputRoute route;
  route.source = Fd(fds[0]);
  if (header.has_file) route.file = Fd(fds[1]);
  if (header.has_filtered) route.filtered = Fd(fds[header.has_file ? 2 : 1]);
  route.console = header.console;
  if (header.has_prefix) route.prefix = words[0];
  route.filters.assign(words.begin() + 1, words.end());
  return route;
}

}  // namespace muster::launcher
