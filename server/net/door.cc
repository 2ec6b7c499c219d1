#include "server/net/door.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/identify.h"
#include "base/text.h"
#include "server/core/torch/connections.h"

namespace muster::net {

Door::Door(EventLoop& loop, Engine& engine, Access& access, std::string identity,
           std::string job_digest, Pages pages)
    : loop_(loop),
      engine_(engine),
      access_(access),
      identity_(std::move(identity)),
      job_digest_(std::move(job_digest)),
      pages_(std::move(pages)),
      http_(loop, engine.store().options().limits.first_bytes),
      torch_(loop, engine) {}

absl::Status Door::StartGrpc(const std::optional<ServerTls>& tls) {
  tls_ = tls;
  MUSTER_ASSIGN_OR_RETURN(
      grpc_, GrpcFront::Start(loop_, engine_,
                              {access_, strangers_, std::bind_front(&Door::Refuse, this)}, tls));
  return absl::OkStatus();
}

void Door::StopGrpc() {
  if (grpc_ != nullptr) grpc_->Stop();
}

void Door::CountFromHere() {
  const core::Options& options = engine_.store().options();
  const auto first = static_cast<uint64_t>(std::max(Fd(open("/", O_PATH | O_CLOEXEC)).get(), 0));
  connections_max_ = std::min(options.limits.connections, options.file_limit - kReservedFiles);
  strangers_.set_descriptor_limit(first + connections_max_);
}

void Door::Route(const std::string& job, Protocol protocol, Fd socket,
                 const SocketAddress& address) {
  const Ip& peer = address.ip;
  const bool full = !strangers_.HasRoom(address);
  if (protocol == Protocol::kHttp || (protocol == Protocol::kHttps && tls_)) {
    return http_.Adopt(std::move(socket), protocol == Protocol::kHttps ? tls_->context : nullptr,
                       std::bind_front(&Door::Respond, this, peer, full));
  }
  if (full) {
    return Complain(peer, absl::StrCat("was refused: the store has reached its limit of ",
                                       Count(connections_max_, "connection")));
  }
  switch (protocol) {
    case Protocol::kGrpc:
      // A stranger's calls are refused one by one, so that it can be told why.
      if (grpc_ != nullptr) grpc_->Adopt(std::move(socket), /*encrypted=*/false);
      return;
    case Protocol::kTls:
    case Protocol::kHttps:
      if (tls_) return grpc_->Adopt(std::move(socket), /*encrypted=*/true);
      return Complain(peer, "tried TLS, which this store does not speak");
    case Protocol::kTorch:
      return RouteTorch(job, std::move(socket), address);
    case Protocol::kOldTorch:
      return Complain(peer, "seems to be PyTorch 2.1 or older; muster needs torch 2.3 or later");
    default:
      return Complain(peer, "speaks no protocol that this store knows");
  }
}

void Door::RouteTorch(const std::string& job, Fd socket, const SocketAddress& peer) {
  const std::string origin = access_.OriginOf(socket.get(), peer);
  const bool admitted =
      access_.AdmitsTorch(peer.ip, origin) || engine_.store().ports().Admits(job, origin);
  if (!admitted && !access_.HasSession(origin)) return Refuse(peer.ip, core::torch::NotAdmitted());
  strangers_.Remove(peer);
  torch_.Adopt(std::move(socket), peer.ip, job, admitted);
}

HttpResponse Door::Respond(const Ip& peer, bool full, const HttpRequest& request) const {
  engine_.Submit(core::Tick{});  // So that the times shown are current.
  HttpResponse response = pages_(request, peer);
  const bool may_identify = access_.MayIdentify(peer, request);
  response.headers.emplace_back(kIdentityHeader, may_identify ? identity_ : "details withheld");
  if (may_identify && !job_digest_.empty()) response.headers.emplace_back(kJobHeader, job_digest_);
  if (tls_) response.headers.emplace_back(kTlsHeader, tls_->client_ca.empty() ? "on" : "mutual");
  if (full) response.headers.emplace_back(kFullHeader, absl::StrCat(connections_max_));
  return response;
}

void Door::Refuse(const Ip& peer, const absl::Status& refusal) {
  Complain(peer, "was refused: " + Error(refusal).OneLine());
}

void Door::Complain(const Ip& peer, const std::string& fault) {
  engine_.Log(core::Event::Type::kCallerProblem,
              absl::StrCat("a caller from ", peer.ToString(), " ", fault));
}

}  // namespace muster::net
