// A minimal HTTP and HTTPS server for the status page, the metrics and the health check. Each
// connection carries one request, and is closed if the whole exchange takes longer than a timeout.
//
// The ConnectionRouter owns the HttpServer, which owns its connections. Only the event loop's
// callbacks may call it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/fd.h"
#include "base/system/event_loop.h"
#include "base/tls.h"
#include "server/net/http_message.h"

namespace muster::net {

class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  HttpServer(EventLoop& loop, absl::Duration timeout);
  ~HttpServer();

  // Takes over a connection, and answers its request with `handler`. `tls` is null for plain HTTP.
  void Adopt(Fd socket, const TlsContext& tls, Handler handler);

 private:
  struct Connection;

  void Read(Connection& connection);
  void Respond(Connection& connection);
  static void Write(Connection& connection);

  EventLoop& loop_;
  const absl::Duration timeout_;
  // The open connections, by descriptor.
  std::map<int, std::unique_ptr<Connection>> connections_;
  size_t unsent_bytes_ = 0;
};

}  // namespace muster::net
