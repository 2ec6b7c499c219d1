// Carries HTTP on the store's port: one request per connection, with a deadline for the whole.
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

class HttpFront {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  HttpFront(EventLoop& loop, absl::Duration timeout);
  ~HttpFront();

  // `tls` is null for a connection in the clear.
  void Adopt(Fd socket, const TlsContext& tls, Handler handler);

 private:
  struct Connection;

  void Read(Connection& connection);
  void Respond(Connection& connection);
  static void Write(Connection& connection);

  EventLoop& loop_;
  const absl::Duration timeout_;
  // By descriptor.
  std::map<int, std::unique_ptr<Connection>> connections_;
  size_t unsent_bytes_ = 0;
};

}  // namespace muster::net
