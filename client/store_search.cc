#include "client/store_search.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/time.h"

namespace muster {
namespace {

constexpr absl::Duration kSilentAfter = absl::Seconds(1);
constexpr absl::Duration kAskAgainAfter = absl::Milliseconds(250);
// A store that answers slowly, as when thousands of clients ask at once, is asked less often.
constexpr int kPausePerAnswerTime = 4;
constexpr absl::Duration kAskAgainAfterMax = absl::Seconds(2);
constexpr absl::Duration kCancelCheckInterval = absl::Milliseconds(200);

// Asks one target who it is, again and again, without blocking.
class Inquiry {
 public:
  explicit Inquiry(StoreTarget& target) : target_(target) {}

  pollfd WhatToPoll() const {
    return {socket_.get(), static_cast<int16_t>(has_asked_ ? POLLIN : POLLOUT), 0};
  }

  // Returns when Advance() has something to do even if the socket is not ready.
  absl::Time due() const { return due_; }

  // Returns whether the target has a new identity.
  bool Advance(bool is_ready) {
    has_news_ = false;
    if (is_ready) {
      has_asked_ ? Read() : Ask();
    } else if (Now() < due_) {
      return false;
    } else if (!socket_.valid()) {
      Connect();
    } else if (!has_asked_) {
      Fail(ETIMEDOUT);
    } else {
      target_.identity = Identity{Identity::Kind::kSilent, "it says nothing"};
      due_ = absl::InfiniteFuture();
      return true;
    }
    return has_news_;
  }

 private:
  void Connect() {
    SocketResult started = StartConnect(target_.ip, target_.endpoint.port);
    if (started.error != 0) return Fail(started.error);
    socket_ = std::move(started.fd);
    due_ = Now() + kConnectTimeout;
  }

  void Ask() {
    if (const int error = FinishConnect(socket_.get()); error != 0) return Fail(error);
    SendAll(socket_.get(), kIdentifyRequest, {Now() + kSilentAfter});
    has_asked_ = true;
    asked_at_ = Now();
    due_ = asked_at_ + kSilentAfter;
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
    has_news_ = true;
    const absl::Duration took = has_asked_ ? Now() - asked_at_ : absl::ZeroDuration();
    due_ = Now() + std::clamp(kPausePerAnswerTime * took, kAskAgainAfter, kAskAgainAfterMax);
    socket_ = Fd();
    has_asked_ = false;
    reply_.clear();
  }

  StoreTarget& target_;
  Fd socket_;
  bool has_asked_ = false;
  std::string reply_;
  bool has_news_ = false;
  absl::Time asked_at_;
  absl::Time due_ = absl::InfinitePast();
};

}  // namespace

void AskUntil(std::vector<StoreTarget>& targets, const Deadline& deadline,
              const std::function<bool()>& is_done) {
  std::vector<Inquiry> inquiries(targets.begin(), targets.end());
  std::vector<pollfd> polled(targets.size());
  while (true) {
    bool has_news = false;
    absl::Time wake = Now() + kCancelCheckInterval;
    for (size_t i = 0; i < inquiries.size(); ++i) {
      has_news |= inquiries[i].Advance(polled[i].revents != 0);
      polled[i] = inquiries[i].WhatToPoll();
      wake = std::min(wake, inquiries[i].due());
    }
    if ((has_news && is_done()) || deadline.Passed()) return;
    const absl::Duration wait = Until(std::min(wake, deadline.time));
    poll(polled.data(), polled.size(), static_cast<int>(absl::ToInt64Milliseconds(wait)) + 1);
  }
}

}  // namespace muster
