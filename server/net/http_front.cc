#include "server/net/http_front.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <optional>

namespace muster::net {
namespace {

// Of all the responses that their callers are slow to read.
constexpr size_t kHttpBacklogBytesMax = size_t{64} << 20;

}  // namespace

struct HttpFront::Connection {
  Connection(HttpFront& owner, Fd accepted, Handler its_handler)
      : front(owner),
        socket(std::move(accepted)),
        handler(std::move(its_handler)),
        deadline(front.loop_, [this] { Close(); }) {
    watch.emplace(front.loop_, socket.get(), Watch::For::kReading, [this] { front.Read(*this); });
    deadline.Set(front.patience_);
  }
  ~Connection() { front.unsent_bytes_ -= response.size(); }

  void Close() const { front.connections_.erase(socket.get()); }

  HttpFront& front;
  const Fd socket;
  const Handler handler;
  std::string head;
  std::string response;
  size_t sent = 0;
  std::optional<Watch> watch;
  Alarm deadline;
};

HttpFront::HttpFront(EventLoop& loop, absl::Duration patience) : loop_(loop), patience_(patience) {}

HttpFront::~HttpFront() { connections_.clear(); }

void HttpFront::Adopt(Fd socket, Handler handler) {
  const int fd = socket.get();
  connections_[fd] = std::make_unique<Connection>(*this, std::move(socket), std::move(handler));
}

void HttpFront::Read(Connection& connection) {
  std::array<char, kHttpHeadBytesMax> buffer{};
  const ssize_t got = recv(connection.socket.get(), buffer.data(), buffer.size(), 0);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (got <= 0) return connection.Close();
  const std::string& head = connection.head.append(buffer.data(), static_cast<size_t>(got));
  const bool complete = HttpRequest::IsComplete(head);
  if (!complete && head.size() < kHttpHeadBytesMax) return;

  const std::optional<HttpRequest> request = complete ? HttpRequest::Parse(head) : std::nullopt;
  HttpResponse response = {"400 Bad Request", "that is not an HTTP/1 request of at most 8 KiB\n"};
  if (request) response = connection.handler(*request);
  if (unsent_bytes_ > kHttpBacklogBytesMax && response.body.size() > kHttpHeadBytesMax) {
    response = {"503 Service Unavailable", "too many responses are still unread; try again\n"};
  }
  connection.response = response.Encode(!request || request->method != "HEAD");
  unsent_bytes_ += connection.response.size();
  connection.watch.emplace(loop_, connection.socket.get(), Watch::For::kWriting,
                           [&connection] { Write(connection); });
}

void HttpFront::Write(Connection& connection) {
  const ssize_t sent = send(connection.socket.get(), &connection.response[connection.sent],
                            connection.response.size() - connection.sent, MSG_NOSIGNAL);
  if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (sent > 0) connection.sent += static_cast<size_t>(sent);
  if (sent < 0 || connection.sent == connection.response.size()) connection.Close();
}

}  // namespace muster::net
