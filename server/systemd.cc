#include "server/systemd.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>

#include "base/environment_variables.h"
#include "base/fd.h"

namespace muster {

// The protocol is one datagram, which is not worth a dependency on libsystemd.
void NotifySystemd(absl::string_view state) {
  std::string path = Env("NOTIFY_SOCKET").value_or("");
  sockaddr_un address{};
  if (path.empty() || path.size() > sizeof address.sun_path) return;
  if (path[0] == '@') path[0] = '\0';
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, path.size());
  const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

}  // namespace muster
