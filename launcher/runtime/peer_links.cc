#include "launcher/runtime/peer_links.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/limits.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster::launcher {
namespace {

using Length = uint32_t;

// The longest message describes one node's workers. The agent adds to what the probes have found.
constexpr size_t kMessageBytesMax = 2 * kAnswerBytesMax;
// A hello is far shorter than this, so a caller who has not sent one can take up little memory.
constexpr size_t kFirstMessageBytesMax = 8192;
constexpr absl::Duration kFirstMessageTime = absl::Seconds(10);
// How long to stop accepting calls when too many callers are silent or descriptors have run out.
constexpr absl::Duration kAcceptPause = absl::Milliseconds(100);
constexpr absl::Duration kShutdownTime = absl::Milliseconds(500);

}  // namespace

PeerLinks::PeerLinks(EventLoop& loop, int listener, std::function<void(Event)> on_event)
    : loop_(loop),
      listener_(listener),
      on_event_(std::move(on_event)),
      resume_accepting_(loop, [this] { accepting_->SetEnabled(true); }) {
  if (listener >= 0)
    accepting_.emplace(loop, listener, Watch::For::kReading, [this] { AcceptCall(); });
}

PeerLinks::Link& PeerLinks::Add(uint64_t id, Fd socket, std::string address) {
  Link& link = links_[id];
  link.socket = std::move(socket);
  link.address = std::move(address);
  link.reading.emplace(loop_, link.socket.get(), Watch::For::kReading, [this, id] { Read(id); });
  link.writing.emplace(loop_, link.socket.get(), Watch::For::kWriting,
                       [this, id] { OnWritable(id); });
  return link;
}

void PeerLinks::AcceptCall() {
  SocketAddress caller;
  SocketResult call =
      strangers_ < kUnauthenticatedMax ? Accept(listener_, &caller) : SocketResult{Fd(), EMFILE};
  if (call.error == EAGAIN) return;
  if (call.error != 0) {
    accepting_->SetEnabled(false);
    return resume_accepting_.Set(kAcceptPause);
  }
  const uint64_t id = ++last_accepted_;
  Link& link = Add(id, std::move(call.fd), caller.ip.ToString());
  link.writing->SetEnabled(false);
  link.first_message.emplace(loop_, [this, id] { Close(id); }).Set(kFirstMessageTime);
  ++strangers_;
}

void PeerLinks::Dial(const DialPeer& dial) {
  const std::optional<Ip> ip = Ip::Parse(dial.address);
  SocketResult call = ip ? StartConnect(*ip, dial.port) : SocketResult{Fd(), EINVAL};
  if (call.error != 0) {
    return loop_.Post(
        [this, closed = PeerClosed{dial.link, call.error == ECONNREFUSED}] { on_event_(closed); });
  }
  Link& link = Add(dial.link, std::move(call.fd), dial.address);
  link.is_connecting = true;
  link.reading->SetEnabled(false);
}

void PeerLinks::OnWritable(uint64_t id) {
  Link& link = links_.at(id);
  if (!std::exchange(link.is_connecting, false)) return Write(link);
  if (const int error = FinishConnect(link.socket.get()); error != 0)
    return Fail(id, error == ECONNREFUSED);
  link.writing->SetEnabled(false);
  link.reading->SetEnabled(true);
  on_event_(PeerConnected{id});
}

void PeerLinks::Send(uint64_t id, const PeerMessage& message) {
  const auto found = links_.find(id);
  if (found == links_.end()) return;
  const Length length = htobe32(static_cast<Length>(message.ByteSizeLong()));
  found->second.unsent.append(reinterpret_cast<const char*>(&length), sizeof length);
  message.AppendToString(&found->second.unsent);
  Write(found->second);
}

void PeerLinks::Write(Link& link) {
  const ssize_t sent =
      send(link.socket.get(), link.unsent.data(), link.unsent.size(), MSG_NOSIGNAL);
  if (sent > 0) link.unsent.erase(0, static_cast<size_t>(sent));
  // Reading will show that the link has failed, which is also how one ends that is never read.
  if ((sent < 0 && errno != EAGAIN) || link.unsent.size() > 2 * kMessageBytesMax) {
    link.unsent.clear();
    shutdown(link.socket.get(), SHUT_RDWR);
  }
  link.writing->SetEnabled(!link.unsent.empty());
}

void PeerLinks::Read(uint64_t id) {
  std::array<char, 4096> buffer{};
  const ssize_t got = recv(links_.at(id).socket.get(), buffer.data(), buffer.size(), 0);
  if (got < 0 && errno == EAGAIN) return;
  if (got <= 0) return Fail(id, /*refused=*/false);
  links_.at(id).received.append(buffer.data(), static_cast<size_t>(got));
  // Handling a message may close the link.
  while (links_.contains(id)) {
    Link& link = links_.at(id);
    Length length = 0;
    if (link.received.size() < sizeof length) return;
    std::memcpy(&length, link.received.data(), sizeof length);
    length = be32toh(length);
    if (length > (link.first_message ? kFirstMessageBytesMax : kMessageBytesMax))
      return Fail(id, /*refused=*/false);
    if (link.received.size() < sizeof length + length) return;
    PeerReceived event = {id, link.address, {}};
    if (!event.message.ParseFromArray(link.received.data() + sizeof length,
                                      static_cast<int>(length)))
      return Fail(id, /*refused=*/false);
    link.received.erase(0, sizeof length + length);
    if (link.first_message) --strangers_;
    link.first_message.reset();
    on_event_(std::move(event));
  }
}

void PeerLinks::Close(uint64_t id) {
  const auto entry = links_.extract(id);
  if (entry && entry.mapped().first_message) --strangers_;
}

void PeerLinks::Fail(uint64_t id, bool refused) {
  Close(id);
  on_event_(PeerClosed{id, refused});
}

void PeerLinks::Shutdown() {
  // Closing a socket that has unread input resets the connection, and discards what it has not yet
  // delivered. So each link is first read to its end, which comes when the other side sees ours.
  const Deadline deadline = {Now() + kShutdownTime};
  std::erase_if(links_, [](const auto& entry) {
    return entry.second.is_connecting || entry.second.first_message;
  });
  for (auto& [id, link] : links_) {
    SendAll(link.socket.get(), link.unsent, deadline);
    shutdown(link.socket.get(), SHUT_WR);
  }
  for (auto& [id, link] : links_) ReceiveUpTo(link.socket.get(), kMessageBytesMax, deadline);
  links_.clear();
}

}  // namespace muster::launcher
