// Answers HTTP on the store's port: one request per connection.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/event_loop.h"
#include "base/fd.h"

namespace muster::net {

class HttpFront {
 public:
  // `identity` is one line about this store, for those who find its port taken.
  HttpFront(EventLoop& loop, std::string identity);
  ~HttpFront();

  void Adopt(Fd socket, bool admitted);

 private:
  struct Connection;

  void Read(Connection& connection);
  std::string Respond(const std::string& head, bool admitted) const;

  EventLoop& loop_;
  const std::string identity_;
  // By descriptor.
  std::map<int, std::unique_ptr<Connection>> connections_;
};

}  // namespace muster::net
