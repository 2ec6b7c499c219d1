#include "server/net/torch_front.h"

#include <sys/socket.h>

#include <optional>

namespace muster::net {
namespace {

constexpr size_t kReadBytes = size_t{64} << 10;

}  // namespace

// It reads only while nothing waits to be sent, which holds back a client that does not read.
class TorchFront::Connection final : public Link {
 public:
  Connection(TorchFront& front, Fd socket)
      : front_(front),
        socket_(std::move(socket)),
        link_(front.engine_.Register(*this)),
        readable_(front.loop_, socket_.get(), Watch::For::kReading, [this] { Read(); }) {}

  core::LinkId link() const { return link_; }

  void Perform(core::TorchOutput& output) override {
    more_ = more_ || output.more;
    if (unsent_.empty()) {
      unsent_.swap(output.bytes);
    } else {
      unsent_ += output.bytes;
    }
    Write();
    if (more_ || !unsent_.empty()) AwaitRoom();
  }

  void Perform(const core::HangUp& /*hang_up*/) override { Close(); }

 private:
  void Read() {
    std::vector<char>& buffer = front_.read_buffer_;
    const ssize_t got = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (got > 0) return Submit({buffer.data(), static_cast<size_t>(got)});
    if (got == 0 || (errno != EAGAIN && errno != EINTR)) Close();
  }

  void Write() {
    if (unsent_.empty()) return;
    const ssize_t sent = send(socket_.get(), &unsent_[sent_], unsent_.size() - sent_, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
    // A client that has gone may have left writes behind, so only its replies are dropped.
    sent_ = sent < 0 ? unsent_.size() : sent_ + static_cast<size_t>(sent);
    if (sent_ < unsent_.size()) return;
    std::string().swap(unsent_);
    sent_ = 0;
  }

  void AwaitRoom() {
    readable_.SetEnabled(false);
    if (writable_) return;
    writable_.emplace(front_.loop_, socket_.get(), Watch::For::kWriting, [this] {
      Write();
      if (!unsent_.empty()) return;
      writable_.reset();
      readable_.SetEnabled(true);
      if (std::exchange(more_, false)) Submit("");
    });
  }

  // These two may destroy the connection.
  void Submit(std::string bytes) {
    front_.engine_.Submit(core::TorchInput{link_, std::move(bytes)});
  }
  void Close() {
    const auto self = front_.connections_.extract(this);
    front_.engine_.Close(link_);
  }

  TorchFront& front_;
  const Fd socket_;
  const core::LinkId link_;
  Watch readable_;
  std::optional<Watch> writable_;
  std::string unsent_;
  size_t sent_ = 0;
  // The core holds requests that it will handle once asked again.
  bool more_ = false;
};

TorchFront::TorchFront(EventLoop& loop, Engine& engine)
    : loop_(loop), engine_(engine), read_buffer_(kReadBytes) {}

TorchFront::~TorchFront() = default;

void TorchFront::Adopt(Fd socket, const Ip& peer, const std::string& job, bool admitted_to_job) {
  auto connection = std::make_unique<Connection>(*this, std::move(socket));
  const Connection* const key = connection.get();
  connections_[key] = std::move(connection);
  engine_.Submit(core::TorchOpened{key->link(), peer, job, admitted_to_job});
}

}  // namespace muster::net
