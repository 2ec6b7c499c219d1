// Sends each new connection to the front end for its protocol, or turns it away and logs why.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/net/access.h"
#include "server/net/grpc_front.h"
#include "server/net/http_front.h"
#include "server/net/sniff.h"
#include "server/net/strangers.h"
#include "server/net/torch_front.h"

namespace muster::net {

class Door {
 public:
  using Pages = std::function<HttpResponse(const HttpRequest&, const Ip& peer)>;

  // `identity` is one line about this store, for those who find its port taken. `job_digest` is for
  // kJobHeader, and may be empty.
  Door(EventLoop& loop, Engine& engine, Access& access, std::string identity,
       std::string job_digest, Pages pages);

  // Without this, it serves PyTorch's wire and HTTP alone. Call before the loop runs.
  absl::Status StartGrpc(const std::optional<ServerTls>& tls);
  // As GrpcFront::Stop().
  void StopGrpc();
  // Call once the store's own descriptors are open: the rest are connections.
  void CountFromHere();
  uint64_t connections_max() const { return connections_max_; }
  Strangers& strangers() { return strangers_; }

  // `job` is the one that PyTorch's clients get on the port that was called.
  void Route(const std::string& job, Protocol protocol, Fd socket, const SocketAddress& address);

 private:
  void RouteTorch(const std::string& job, Fd socket, const SocketAddress& peer);
  HttpResponse Respond(const Ip& peer, bool full, const HttpRequest& request) const;
  void Refuse(const Ip& peer, const absl::Status& refusal);
  void Complain(const Ip& peer, const std::string& fault);

  EventLoop& loop_;
  Engine& engine_;
  Access& access_;
  const std::string identity_;
  const std::string job_digest_;
  const Pages pages_;
  Strangers strangers_{kStrangersPerHostMax, kStrangersMax};
  HttpFront http_;
  TorchFront torch_;
  std::unique_ptr<GrpcFront> grpc_;
  std::optional<ServerTls> tls_;
  uint64_t connections_max_ = 0;
};

}  // namespace muster::net
