#include "server/net/http_server.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <optional>

namespace muster::net {
namespace {

// While the responses that clients have not read yet add up to more than this, large responses are
// replaced by a 503.
constexpr size_t kHttpBacklogBytesMax = size_t{64} << 20;

}  // namespace

struct HttpServer::Connection {
  Connection(HttpServer& owner, Fd accepted, Handler request_handler)
      : server(owner),
        socket(std::move(accepted)),
        handler(std::move(request_handler)),
        deadline(server.loop_, [this] { Close(); }) {
    Await(Watch::For::kReading);
    deadline.Set(server.timeout_);
  }
  ~Connection() { server.unsent_bytes_ -= response.size(); }

  void Close() const { server.connections_.erase(socket.get()); }

  void Await(Watch::For readiness) {
    watch.emplace(server.loop_, socket.get(), readiness,
                  [this] { response.empty() ? server.Read(*this) : Write(*this); });
  }

  // These return the number of bytes transferred. If that is zero, the connection either waits for
  // its socket or has been destroyed, so the caller must not touch it.
  size_t Receive(char* buffer, size_t size) {
    ERR_clear_error();
    return HandleIoResult(ssl != nullptr ? SSL_read(ssl.get(), buffer, static_cast<int>(size))
                                         : recv(socket.get(), buffer, size, 0),
                          Watch::For::kReading);
  }
  size_t Send(const char* bytes, size_t size) {
    ERR_clear_error();
    return HandleIoResult(ssl != nullptr ? SSL_write(ssl.get(), bytes, static_cast<int>(size))
                                         : send(socket.get(), bytes, size, MSG_NOSIGNAL),
                          Watch::For::kWriting);
  }

  size_t HandleIoResult(ssize_t result, Watch::For wanted) {
    if (result > 0) return static_cast<size_t>(result);
    bool waits = result < 0 && (errno == EAGAIN || errno == EINTR);
    if (ssl != nullptr) {
      const int error = SSL_get_error(ssl.get(), static_cast<int>(result));
      waits = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
      wanted = error == SSL_ERROR_WANT_READ ? Watch::For::kReading : Watch::For::kWriting;
      ERR_clear_error();
    }
    waits ? Await(wanted) : Close();
    return 0;
  }

  HttpServer& server;
  const Fd socket;
  const Handler handler;
  // Null for plain HTTP.
  std::unique_ptr<SSL, void (*)(SSL*)> ssl{nullptr, SSL_free};
  std::string head;
  std::string response;
  size_t sent = 0;
  std::optional<Watch> watch;
  Alarm deadline;
};

HttpServer::HttpServer(EventLoop& loop, absl::Duration timeout) : loop_(loop), timeout_(timeout) {}

HttpServer::~HttpServer() { connections_.clear(); }

void HttpServer::Adopt(Fd socket, const TlsContext& tls, Handler handler) {
  const int fd = socket.get();
  auto connection = std::make_unique<Connection>(*this, std::move(socket), std::move(handler));
  if (tls != nullptr) {
    connection->ssl.reset(SSL_new(tls.get()));
    if (connection->ssl == nullptr || SSL_set_fd(connection->ssl.get(), fd) != 1) return;
    SSL_set_accept_state(connection->ssl.get());
  }
  connections_[fd] = std::move(connection);
}

void HttpServer::Read(Connection& connection) {
  std::array<char, kHttpHeadBytesMax> buffer{};
  const size_t got = connection.Receive(buffer.data(), buffer.size());
  if (got == 0) return;
  const std::string& head = connection.head.append(buffer.data(), got);
  if (HttpRequest::IsComplete(head) || head.size() >= kHttpHeadBytesMax) return Respond(connection);
  connection.Await(Watch::For::kReading);
}

void HttpServer::Respond(Connection& connection) {
  std::optional<HttpRequest> request;
  if (HttpRequest::IsComplete(connection.head)) request = HttpRequest::Parse(connection.head);
  if (const SSL* ssl = connection.ssl.get(); request && ssl != nullptr) {
    request->encrypted = true;
    request->has_certificate =
        SSL_get0_peer_certificate(ssl) != nullptr && SSL_get_verify_result(ssl) == X509_V_OK;
  }
  HttpResponse response = {"400 Bad Request", "that is not an HTTP/1 request of at most 8 KiB\n"};
  if (request) response = connection.handler(*request);
  if (unsent_bytes_ > kHttpBacklogBytesMax && response.body.size() > kHttpHeadBytesMax) {
    response = {"503 Service Unavailable", "too many responses are still unread; try again\n"};
  }
  connection.response = response.Encode(!request || request->method != "HEAD");
  unsent_bytes_ += connection.response.size();
  connection.Await(Watch::For::kWriting);
}

void HttpServer::Write(Connection& connection) {
  const size_t sent = connection.Send(&connection.response[connection.sent],
                                      connection.response.size() - connection.sent);
  if (sent == 0 || (connection.sent += sent) < connection.response.size()) return;
  if (connection.ssl != nullptr) SSL_shutdown(connection.ssl.get());
  connection.Close();
}

}  // namespace muster::net
