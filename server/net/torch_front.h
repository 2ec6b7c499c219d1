// Carries bytes between the core and the sockets of PyTorch's clients.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/fd.h"
#include "server/runtime/engine.h"

namespace muster::net {

class TorchFront {
 public:
  TorchFront(EventLoop& loop, Engine& engine);
  ~TorchFront();

  void Adopt(Fd socket, const Ip& peer, const std::string& job, bool admitted_to_job);

 private:
  class Connection;

  EventLoop& loop_;
  Engine& engine_;
  std::vector<char> read_buffer_;
  absl::flat_hash_map<const Connection*, std::unique_ptr<Connection>> connections_;
};

}  // namespace muster::net
