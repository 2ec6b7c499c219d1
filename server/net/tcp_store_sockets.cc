#include "server/net/tcp_store_sockets.h"

#include <sys/socket.h>

#include <optional>

namespace muster::net {
namespace {

constexpr size_t kReadBytes = size_t{64} << 10;

}  // namespace

// One client's socket. It is read only while no reply waits to be sent, which applies back-pressure
// to a client that does not read.
class TcpStoreSockets::Connection final : public runtime::Link {
 public:
  Connection(TcpStoreSockets& server, Fd socket)
      : server_(server),
        socket_(std::move(socket)),
        link_(server.engine_.Register(*this, runtime::LinkKind::kTcpStore)),
        readable_(server.loop_, socket_.get(), Watch::For::kReading, [this] { Read(); }) {}

  core::LinkId link() const { return link_; }

  void Perform(core::TorchOutput& output) override {
    core_has_more_ = core_has_more_ || output.more;
    if (unsent_.empty()) {
      unsent_.swap(output.bytes);
    } else {
      unsent_ += output.bytes;
    }
    Write();
    if (std::exchange(is_backed_up_, false) || core_has_more_ || !unsent_.empty()) AwaitWritable();
  }

  void Perform(const core::HangUp& /*hang_up*/) override { Close(); }

 private:
  void Read() {
    is_backed_up_ = server_.engine_.IsBackedUp(link_);
    if (is_backed_up_) return readable_.SetEnabled(false);
    std::vector<char>& buffer = server_.read_buffer_;
    const ssize_t got = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (got > 0) return Submit({buffer.data(), static_cast<size_t>(got)});
    if (got == 0 || (errno != EAGAIN && errno != EINTR)) Close();
  }

  void Write() {
    if (unsent_.empty()) return;
    const ssize_t sent = send(socket_.get(), &unsent_[sent_], unsent_.size() - sent_, MSG_NOSIGNAL);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
    // If the client has disconnected, its replies are dropped but the socket stays open, because
    // requests that it sent earlier may still wait to be read.
    sent_ = sent < 0 ? unsent_.size() : sent_ + static_cast<size_t>(sent);
    if (sent_ < unsent_.size()) return;
    std::string().swap(unsent_);
    sent_ = 0;
  }

  void AwaitWritable() {
    readable_.SetEnabled(false);
    if (writable_) return;
    writable_.emplace(server_.loop_, socket_.get(), Watch::For::kWriting, [this] {
      Write();
      if (!unsent_.empty()) return;
      writable_.reset();
      readable_.SetEnabled(true);
      if (std::exchange(core_has_more_, false)) Submit("");
    });
  }

  // Either of these two may destroy the connection.
  void Submit(std::string bytes) {
    server_.engine_.Submit(core::TorchInput{link_, std::move(bytes)});
  }
  void Close() {
    const auto self = server_.connections_.extract(this);
    server_.engine_.Close(link_);
  }

  TcpStoreSockets& server_;
  const Fd socket_;
  const core::LinkId link_;
  Watch readable_;
  std::optional<Watch> writable_;
  std::string unsent_;
  size_t sent_ = 0;
  // Set if the core holds further requests, which it handles when it gets an empty TorchInput.
  bool core_has_more_ = false;
  // Set while reading has stopped because much output waits for a commit.
  bool is_backed_up_ = false;
};

TcpStoreSockets::TcpStoreSockets(EventLoop& loop, runtime::Engine& engine)
    : loop_(loop), engine_(engine), read_buffer_(kReadBytes) {}

TcpStoreSockets::~TcpStoreSockets() = default;

void TcpStoreSockets::Adopt(Fd socket, const Ip& peer, const std::string& job,
                            bool admitted_to_job) {
  auto connection = std::make_unique<Connection>(*this, std::move(socket));
  const Connection* const key = connection.get();
  connections_[key] = std::move(connection);
  engine_.Submit(core::TorchOpened{key->link(), peer, job, admitted_to_job});
}

}  // namespace muster::net
