#include "ssh/reachability.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <future>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/network_interfaces.h"
#include "base/random.h"
#include "base/socket.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster::ssh {
namespace {

constexpr absl::Duration kProbeTime = absl::Seconds(5);
constexpr size_t kGreetingDigits = 32;

// Binds a free port without listening. The kernel then gives the port to nobody who asks for a free
// one, such as another job, but lets the store listen on it.
Fd ReservePort() {
  Fd holder(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in any{};
  any.sin_family = AF_INET;
  if (bind(holder.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) != 0) return {};
  return holder;
}

// Returns what is wrong with the address, or the empty string if the target answers there.
std::string TryGreeting(const Ready& target, const std::string& address, const Deadline& deadline) {
  const SocketResult socket = Connect(Ip::Parse(address).value_or(Ip::Loopback()),
                                      static_cast<uint16_t>(target.probe_port()), deadline);
  if (socket.error != 0) return ErrnoText(socket.error);
  const std::string answer = ReceiveUpTo(socket.fd.get(), target.greeting().size(), deadline);
  return answer == target.greeting() ? "" : "something else answers";
}

}  // namespace

absl::StatusOr<std::unique_ptr<ProbeTarget>> ProbeTarget::Open(EventLoop& loop) {
  auto target = std::make_unique<ProbeTarget>();
  target->reservation_ = ReservePort();
  if (!target->reservation_.valid()) return Failure("cannot bind a port: " + ErrnoText(errno));
  SocketResult listener = Listen(Ip(), 0);
  if (listener.error != 0) return Failure("cannot listen: " + ErrnoText(listener.error));
  target->listener_ = std::move(listener.fd);
  Ready& description = target->description_;
  description.set_host_name(HostName());
  description.set_network(NetworkIdentity());
  for (const Interface& interface : Interfaces())
    description.add_addresses(interface.ip.ToString());
  description.set_probe_port(LocalPort(target->listener_.get()));
  description.set_greeting(RandomHex(kGreetingDigits));
  description.set_store_port(LocalPort(target->reservation_.get()));
  const int fd = target->listener_.get();
  target->watch_.emplace(loop, fd, Watch::For::kReading, [fd, greeting = description.greeting()] {
    const SocketResult caller = Accept(fd);
    send(caller.fd.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL);
  });
  return target;
}

void ProbeTarget::StopAnswering() {
  watch_.reset();
  listener_.Close();
}

ProbeResult Probe(const Ready& target) {
  std::atomic<bool> found = false;
  const Deadline deadline = {Now() + kProbeTime, [&found] { return found.load(); }};
  std::vector<std::future<std::string>> tries;
  for (const std::string& address : target.addresses()) {
    tries.push_back(std::async(std::launch::async, TryGreeting, std::cref(target),
                               std::cref(address), std::cref(deadline)));
  }
  ProbeResult result;
  for (int i = 0; i < target.addresses_size() && !found; ++i) {
    const std::string problem = tries[static_cast<size_t>(i)].get();
    found = problem.empty();
    if (found) result.set_address(target.addresses(i));
    if (!found) result.add_failures(absl::StrCat(target.addresses(i), ": ", problem));
  }
  if (target.addresses().empty()) result.add_failures("it has no address but loopback");
  return result;
}

}  // namespace muster::ssh
