#include "server/net/connection_router.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/identify_listener.h"
#include "base/message_text.h"
#include "server/core/torch/connections.h"

namespace muster::net {

ConnectionRouter::ConnectionRouter(EventLoop& loop, runtime::Engine& engine, AccessControl& access,
                                   std::string identity, std::string job_digest,
                                   HttpHandler http_handler)
    : loop_(loop),
      engine_(engine),
      access_(access),
      identity_(std::move(identity)),
      job_digest_(std::move(job_digest)),
      http_handler_(std::move(http_handler)),
      http_(loop, engine.store().options().limits.first_bytes),
      tcp_store_(loop, engine) {}

absl::Status ConnectionRouter::StartGrpc(const std::optional<ServerCertificate>& tls) {
  tls_ = tls;
  MUSTER_ASSIGN_OR_RETURN(
      grpc_,
      GrpcServer::Start(
          loop_, engine_,
          {access_, unauthenticated_, std::bind_front(&ConnectionRouter::LogRefusal, this)}, tls));
  return absl::OkStatus();
}

void ConnectionRouter::StopGrpc() {
  if (grpc_ != nullptr) grpc_->Stop();
}

void ConnectionRouter::SetConnectionLimit() {
  const core::Options& options = engine_.store().options();
  // The kernel hands out the lowest free descriptor, so opening any file shows where they start.
  const auto first = static_cast<uint64_t>(std::max(Fd(open("/", O_PATH | O_CLOEXEC)).get(), 0));
  connections_max_ = std::min(options.limits.connections, options.file_limit - kReservedFiles);
  unauthenticated_.set_descriptor_limit(first + connections_max_);
}

void ConnectionRouter::Route(const std::string& job, Protocol protocol, Fd socket,
                             const SocketAddress& address) {
  const Ip& peer = address.ip;
  const bool full = !unauthenticated_.WasWithinLimit(address);
  if (protocol == Protocol::kHttp || (protocol == Protocol::kHttps && tls_)) {
    return http_.Adopt(std::move(socket), protocol == Protocol::kHttps ? tls_->context : nullptr,
                       std::bind_front(&ConnectionRouter::Respond, this, peer, full));
  }
  if (full) {
    return LogCallerProblem(peer, absl::StrCat("was refused: the store has reached its limit of ",
                                               Count(connections_max_, "connection")));
  }
  switch (protocol) {
    case Protocol::kGrpc:
      // Access is checked for each call and not here, so that a refused caller can be told why.
      if (grpc_ != nullptr) grpc_->Adopt(std::move(socket), /*encrypted=*/false);
      return;
    case Protocol::kTls:
    case Protocol::kHttps:
      if (tls_) return grpc_->Adopt(std::move(socket), /*encrypted=*/true);
      return LogCallerProblem(peer, "tried TLS, which this store does not speak");
    case Protocol::kTcpStore:
      return RouteTcpStore(job, std::move(socket), address);
    case Protocol::kOldTcpStore:
      return LogCallerProblem(peer,
                              "seems to be PyTorch 2.1 or older; muster needs torch 2.3 or later");
    default:
      return LogCallerProblem(peer, "speaks no protocol that this store knows");
  }
}

void ConnectionRouter::RouteTcpStore(const std::string& job, Fd socket, const SocketAddress& peer) {
  if (!engine_.is_active()) {
    return LogCallerProblem(peer.ip, "was refused: it is PyTorch's client, and this is a standby");
  }
  const std::string origin = access_.OriginOf(socket.get(), peer);
  const bool admitted =
      access_.AdmitsTcpStoreClient(peer.ip, origin) || engine_.store().ports().Admits(job, origin);
  if (!admitted && !access_.HasSession(origin))
    return LogRefusal(peer.ip, core::torch::NotAdmitted());
  unauthenticated_.Remove(peer);
  tcp_store_.Adopt(std::move(socket), peer.ip, job, admitted);
}

HttpResponse ConnectionRouter::Respond(const Ip& peer, bool full,
                                       const HttpRequest& request) const {
  engine_.Submit(core::Tick{});  // So that the times shown are current.
  HttpResponse response = http_handler_(request, peer);
  const bool may_identify = access_.MayIdentify(peer, request);
  response.headers.emplace_back(kIdentityHeader, may_identify ? identity_ : "details withheld");
  if (may_identify && !job_digest_.empty()) response.headers.emplace_back(kJobHeader, job_digest_);
  if (tls_) response.headers.emplace_back(kTlsHeader, tls_->client_ca.empty() ? "on" : "mutual");
  if (full) response.headers.emplace_back(kFullHeader, absl::StrCat(connections_max_));
  if (engine_.store().replication()) response.headers.emplace_back(kRoleHeader, Role().ToString());
  return response;
}

ReplicaRole ConnectionRouter::Role() const {
  const core::Store& store = engine_.store();
  const v1::Replication view = store.replication().value_or(v1::Replication());
  using Kind = ReplicaRole::Kind;
  if (engine_.is_active()) return {Kind::kActive, view.prefix_id(), store.saved_commit().term()};
  return {view.problem().empty() ? Kind::kStandby : Kind::kWithoutEtcd, view.prefix_id()};
}

void ConnectionRouter::LogRefusal(const Ip& peer, const absl::Status& refusal) {
  LogCallerProblem(peer, "was refused: " + Error(refusal).OneLine());
}

void ConnectionRouter::LogCallerProblem(const Ip& peer, const std::string& problem) {
  engine_.Log(core::Event::Type::kCallerProblem,
              absl::StrCat("a caller from ", peer.ToString(), " ", problem));
}

}  // namespace muster::net
