#include "client/store_search.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/time.h"

namespace muster {
namespace {

constexpr absl::Duration kSilentAfter = absl::Seconds(1);
constexpr absl::Duration kAskAgainAfter = absl::Milliseconds(250);
constexpr int kPollMilliseconds = 25;

// Asks one target who it is, again and again, without blocking.
class Inquiry {
 public:
  explicit Inquiry(StoreTarget& target) : target_(target) {}

  pollfd WhatToPoll() const {
    return {socket_.get(), static_cast<int16_t>(has_asked_ ? POLLIN : POLLOUT), 0};
  }

  void Advance(bool is_ready) {
    if (!socket_.valid()) {
      if (Now() - since_ >= kAskAgainAfter) Connect();
    } else if (is_ready) {
      has_asked_ ? Read() : Ask();
    } else if (!has_asked_ && Now() - since_ >= kConnectTimeout) {
      Fail(ETIMEDOUT);
    } else if (has_asked_ && Now() - since_ >= kSilentAfter) {
      target_.identity = Identity{Identity::Kind::kSilent, "it says nothing"};
    }
  }

 private:
  void Connect() {
    SocketResult started = StartConnect(target_.ip, target_.endpoint.port);
    if (started.error != 0) return Fail(started.error);
    socket_ = std::move(started.fd);
    since_ = Now();
  }

  void Ask() {
    if (const int error = FinishConnect(socket_.get()); error != 0) return Fail(error);
    SendAll(socket_.get(), kIdentifyRequest, {Now() + kSilentAfter});
    has_asked_ = true;
  }

  void Read() {
    std::array<char, kIdentifyReplyBytes> buffer{};
    const ssize_t got = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (got > 0) reply_.append(buffer.data(), static_cast<size_t>(got));
    if (got <= 0 || reply_.size() >= kIdentifyReplyBytes) Finish(ClassifyReply(reply_));
  }

  void Fail(int error) { Finish({Identity::Kind::kGone, ErrnoText(error), error}); }

  void Finish(Identity identity) {
    target_.identity = std::move(identity);
    socket_ = Fd();
    has_asked_ = false;
    reply_.clear();
    since_ = Now();
  }

  StoreTarget& target_;
  Fd socket_;
  bool has_asked_ = false;
  std::string reply_;
  // When the socket was opened, or else when the last one was closed.
  absl::Time since_ = absl::InfinitePast();
};

}  // namespace

void AskUntil(std::vector<StoreTarget>& targets, const Deadline& deadline,
              const std::function<bool()>& is_done) {
  std::vector<Inquiry> inquiries(targets.begin(), targets.end());
  std::vector<pollfd> polled(targets.size());
  while (true) {
    for (size_t i = 0; i < inquiries.size(); ++i) {
      inquiries[i].Advance(polled[i].revents != 0);
      polled[i] = inquiries[i].WhatToPoll();
    }
    if (is_done() || deadline.Passed()) return;
    poll(polled.data(), polled.size(), kPollMilliseconds);
  }
}

}  // namespace muster
