#include "check/reach.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <future>
#include <list>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/time.h"
#include "gpu/software_fault.h"

namespace muster::check {
namespace {

// Long enough for a lost SYN to be sent again.
constexpr absl::Duration kStepTimeout = absl::Milliseconds(2500);
// More than two jumbo frames.
constexpr size_t kLargeBytes = 20'000;
constexpr size_t kAnswersAtOnce = 128;

void Answer(const Fd& socket, const std::string& name) {
  const Deadline deadline = {Now() + 2 * kStepTimeout};
  if (!SendAll(socket.get(), name, deadline)) return;
  SendAll(socket.get(), ReceiveUpTo(socket.get(), kLargeBytes, deadline), deadline);
}

struct Fault {
  std::string what;
  std::string hint;
};

std::optional<Fault> DialAt(const Inventory& from, const Interface& target, uint16_t port,
                            const std::string& name) {
  const auto& own = from.node().interfaces();
  if (std::any_of(own.begin(), own.end(),
                  [&](const Interface& i) { return i.address() == target.address(); })) {
    return Fault{"that address is the caller's own too", "keep NCCL off that interface"};
  }
  Deadline deadline = {Now() + kStepTimeout};
  // NCCL passes a link-local address to its peers with its own index of the interface, as here.
  const SocketResult socket =
      Connect(Ip::Parse(target.address()).value_or(Ip::Loopback()), port, deadline, target.scope());
  const std::string firewall =
      "ranks dial each other on random ports, so allow all TCP between the hosts";
  if (socket.error == ETIMEDOUT) return Fault{"no answer, so packets are dropped", firewall};
  if (socket.error == ECONNREFUSED)
    return Fault{"refused, by a firewall or by another host with that address", firewall};
  if (socket.error != 0) return Fault{ErrnoText(socket.error), "check the routes and the cable"};

  deadline = {Now() + kStepTimeout};
  const std::string heard = ReceiveUpTo(socket.fd.get(), name.size(), deadline);
  if (heard.empty())
    return Fault{"connected, but nothing answers", "check that the host is not frozen"};
  if (heard != name)
    return Fault{"something else answers there", "two hosts may have that address"};

  deadline = {Now() + kStepTimeout};
  const std::string large = RandomHex(kLargeBytes);
  SendAll(socket.fd.get(), large, deadline);
  const std::string echo = ReceiveUpTo(socket.fd.get(), large.size(), deadline);
  if (echo.size() < large.size()) {
    return Fault{"small packets pass, but large ones do not",
                 "give both hosts, and the switches between them, one MTU"};
  }
  if (echo != large)
    return Fault{"data comes back changed", "replace the cable or the network card"};
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Answerer>> Answerer::Start(const Ip& bind, std::string name) {
  SocketResult socket = Listen(bind, 0);
  if (socket.error != 0)
    return Failure("cannot listen for other nodes: " + ErrnoText(socket.error));
  std::unique_ptr<Answerer> answerer(new Answerer);
  answerer->name_ = std::move(name);
  answerer->socket_ = std::move(socket.fd);
  answerer->thread_ = std::thread(&Answerer::Run, answerer.get());
  return answerer;
}

Answerer::~Answerer() {
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

uint16_t Answerer::port() const { return LocalPort(socket_.get()); }

void Answerer::Run() {
  std::list<std::future<void>> answers;
  for (pollfd calls = {socket_.get(), POLLIN, 0};
       poll(&calls, 1, -1) < 0 || (calls.revents & POLLHUP) == 0;) {
    answers.remove_if([](const auto& answer) {
      return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    SocketResult call =
        answers.size() < kAnswersAtOnce ? Accept(socket_.get()) : SocketResult{Fd(), EAGAIN};
    if (call.error == 0) {
      answers.push_back(std::async(std::launch::async, Answer, std::move(call.fd), name_));
    } else {
      absl::SleepFor(absl::Milliseconds(1));
    }
  }
}

absl::Status Dial(const Inventory& from, const Inventory& to, const std::string& name) {
  if (from.network() == to.network()) return absl::OkStatus();
  const auto port = static_cast<uint16_t>(to.port());
  const auto& interfaces = to.node().interfaces();
  int failed = 0;
  std::optional<Fault> fault = DialAt(from, interfaces[0], port, name);
  while (!fault && ++failed < interfaces.size()) {
    if (interfaces[failed].for_gloo()) fault = DialAt(from, interfaces[failed], port, name);
  }
  if (!fault) return absl::OkStatus();
  const Interface& chosen = interfaces[failed];

  std::vector<std::future<std::optional<Fault>>> others;
  for (const Interface& other : interfaces) {
    others.push_back(std::async(std::launch::async, [&, target = &other] {
      return target == &chosen ? fault : DialAt(from, *target, port, name);
    }));
  }
  std::string hint = fault->hint;
  bool another_works = false;
  for (size_t i = others.size(); i > 0; --i) {
    const std::string& works = interfaces[static_cast<int>(i - 1)].name();
    if (others[i - 1].get() || works == chosen.name()) continue;
    another_works = true;
    hint = absl::StrCat(works, " works: on ", to.node().host(), " set NCCL_SOCKET_IFNAME=", works,
                        " GLOO_SOCKET_IFNAME=", works);
  }
  const std::string headline =
      absl::StrCat(from.node().host(), " cannot reach ", to.node().host(), " at ", chosen.address(),
                   " (", chosen.name(), failed > 0 ? ", for gloo" : "", "): ", fault->what);
  // An interface that the caller uses too may have a bad cable. Any other was a wrong choice.
  const auto& own = from.node().interfaces();
  const bool caller_uses_it = std::any_of(own.begin(), own.end(), [&](const Interface& i) {
    return i.name() == chosen.name() && (failed > 0 ? i.for_gloo() : &i == &own[0]);
  });
  return (another_works && !caller_uses_it ? gpu::SoftwareFault(headline) : Failure(headline))
      .Hint(hint);
}

}  // namespace muster::check
