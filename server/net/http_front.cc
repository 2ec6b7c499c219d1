#include "server/net/http_front.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/identify.h"
#include "base/limits.h"

namespace muster::net {
namespace {

constexpr size_t kHeadBytesMax = 8192;

}  // namespace

struct HttpFront::Connection {
  Connection(HttpFront& front, Fd accepted, bool is_admitted)
      : socket(std::move(accepted)),
        admitted(is_admitted),
        readable(front.loop_, socket.get(), Watch::For::kReading,
                 [&front, this] { front.Read(*this); }),
        deadline(front.loop_, [&front, fd = socket.get()] { front.connections_.erase(fd); }) {
    deadline.Set(kFirstBytesTimeout);
  }

  Fd socket;
  bool admitted;
  std::string head;
  Watch readable;
  Alarm deadline;
};

HttpFront::HttpFront(EventLoop& loop, std::string identity)
    : loop_(loop), identity_(std::move(identity)) {}

HttpFront::~HttpFront() = default;

void HttpFront::Adopt(Fd socket, bool admitted) {
  const int fd = socket.get();
  connections_[fd] = std::make_unique<Connection>(*this, std::move(socket), admitted);
}

void HttpFront::Read(Connection& connection) {
  const int fd = connection.socket.get();
  std::array<char, kHeadBytesMax> buffer{};
  const ssize_t got = recv(fd, buffer.data(), buffer.size(), 0);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (got > 0) {
    std::string& head = connection.head.append(buffer.data(), static_cast<size_t>(got));
    const bool complete = absl::StrContains(head, "\r\n\r\n") || absl::StrContains(head, "\n\n");
    if (!complete && head.size() < kHeadBytesMax) return;
    // A response this small always fits a new socket's buffer.
    const std::string response = Respond(complete ? head : "", connection.admitted);
    send(fd, response.data(), response.size(), MSG_NOSIGNAL);
  }
  connections_.erase(fd);
}

std::string HttpFront::Respond(const std::string& head, bool admitted) const {
  const std::vector<absl::string_view> words = absl::StrSplit(head, absl::MaxSplits(' ', 2));
  absl::string_view status = "200 OK";
  absl::string_view body = "ok\n";
  if (words.size() != 3 || !absl::StartsWith(words[2], "HTTP/1.")) {
    status = "400 Bad Request";
    body = "that is not an HTTP/1 request of at most 8 KiB\n";
  } else if (words[1].substr(0, words[1].find('?')) != "/healthz") {
    status = "404 Not Found";
    body = "this is a muster store; its only page is /healthz\n";
  } else if (words[0] != "GET" && words[0] != "HEAD") {
    status = "405 Method Not Allowed";
    body = "use GET\n";
  }
  return absl::StrCat(
      "HTTP/1.1 ", status, "\r\n", kIdentityHeader, ": ", admitted ? identity_ : "details withheld",
      "\r\nAllow: GET, HEAD\r\nContent-Type: text/plain\r\nContent-Length: ", body.size(),
      "\r\nConnection: close\r\n\r\n", words[0] == "HEAD" ? "" : body);
}

}  // namespace muster::net
