// Hands each new connection to the server for its protocol (gRPC, TCPStore or HTTP), or closes it
// and logs why.
//
// The Server owns the ConnectionRouter, which owns those three servers. Only the event loop's
// callbacks may call it, except where a method says otherwise.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/identify_listener.h"
#include "server/net/access_control.h"
#include "server/net/grpc_server.h"
#include "server/net/http_server.h"
#include "server/net/protocol_detection.h"
#include "server/net/tcp_store_sockets.h"
#include "server/net/unauthenticated_connections.h"

namespace muster::net {

class ConnectionRouter {
 public:
  using HttpHandler = std::function<HttpResponse(const HttpRequest&, const Ip& peer)>;

  // `identity` is one line that describes this store to a process that finds its port taken.
  // `job_digest` is the value of kJobHeader, and may be empty.
  ConnectionRouter(EventLoop& loop, runtime::Engine& engine, AccessControl& access,
                   std::string identity, std::string job_digest, HttpHandler http_handler);

  // Starts the gRPC server. Without it, only TCPStore and HTTP are served. Call it before the loop
  // runs.
  absl::Status StartGrpc(const std::optional<ServerCertificate>& tls);
  // Stops the gRPC server. Call it from another thread while the loop still runs, as
  // GrpcServer::Stop() requires.
  void StopGrpc();
  // Tells gRPC's health checks whether this is the active store.
  void SetServing(bool serving) { grpc_->SetServing(serving); }
  // Works out how many connections the store can take. Call it before the loop runs, once the
  // store's own descriptors are open, because all later descriptors are counted as connections.
  void SetConnectionLimit();
  uint64_t connections_max() const { return connections_max_; }
  UnauthenticatedConnections& unauthenticated() { return unauthenticated_; }

  // Takes over a connection whose protocol is known. `job` is the job that TCPStore clients get on
  // the port that accepted it.
  void Route(const std::string& job, Protocol protocol, Fd socket, const SocketAddress& address);

 private:
  void RouteTcpStore(const std::string& job, Fd socket, const SocketAddress& peer);
  // Returns the HTTP handler's response, with the headers that describe the store to Identify().
  // `full` says that the connection came when the store was at its limit.
  HttpResponse Respond(const Ip& peer, bool full, const HttpRequest& request) const;
  ReplicaRole Role() const;
  void LogRefusal(const Ip& peer, const absl::Status& refusal);
  void LogCallerProblem(const Ip& peer, const std::string& problem);

  EventLoop& loop_;
  runtime::Engine& engine_;
  AccessControl& access_;
  const std::string identity_;
  const std::string job_digest_;
  const HttpHandler http_handler_;
  UnauthenticatedConnections unauthenticated_{kUnauthenticatedPerHostMax, kUnauthenticatedMax};
  HttpServer http_;
  TcpStoreSockets tcp_store_;
  std::unique_ptr<GrpcServer> grpc_;
  std::optional<ServerCertificate> tls_;
  uint64_t connections_max_ = 0;
};

}  // namespace muster::net
