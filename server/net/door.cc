#include "server/net/door.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/identify.h"
#include "base/text.h"

namespace muster::net {

Door::Door(EventLoop& loop, Engine& engine, Access& access, std::string identity, Pages pages)
    : loop_(loop),
      engine_(engine),
      access_(access),
      identity_(std::move(identity)),
      pages_(std::move(pages)),
      http_(loop, engine.store().options().limits.first_bytes),
      torch_(loop, engine) {}

absl::Status Door::StartGrpc(const std::optional<TlsPems>& tls) {
  if (tls) tls_ = tls->client_ca.empty() ? "on" : "mutual";
  MUSTER_ASSIGN_OR_RETURN(
      grpc_, GrpcFront::Start(loop_, engine_, access_, tls, std::bind_front(&Door::Refuse, this)));
  return absl::OkStatus();
}

void Door::StopGrpc() {
  if (grpc_ != nullptr) grpc_->Stop();
}

// gRPC does not say when it closes a connection. But the kernel gives out the lowest free
// descriptor, so a new one's number tells how many are open.
void Door::CountFromHere() {
  const core::Options& options = engine_.store().options();
  first_connection_ = static_cast<uint64_t>(std::max(Fd(open("/", O_PATH | O_CLOEXEC)).get(), 0));
  connections_max_ = std::min(options.limits.connections, options.file_limit - kReservedFiles);
}

void Door::Route(const std::string& job, Protocol protocol, Fd socket, const Ip& peer) {
  const bool full = static_cast<uint64_t>(socket.get()) >= first_connection_ + connections_max_;
  if (protocol == Protocol::kHttp) {
    return http_.Adopt(std::move(socket), std::bind_front(&Door::Respond, this, peer, full));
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
      if (!tls_.empty()) return grpc_->Adopt(std::move(socket), /*encrypted=*/true);
      return Complain(peer, "tried TLS, which this store does not speak");
    case Protocol::kTorch:
      if (const absl::Status admitted = (torch_access_ ? *torch_access_ : access_).CheckTorch(peer);
          !admitted.ok()) {
        return Refuse(peer, admitted);
      }
      return torch_.Adopt(std::move(socket), peer, job);
    case Protocol::kOldTorch:
      return Complain(peer, "seems to be PyTorch 2.1 or older; muster needs torch 2.3 or later");
    default:
      return Complain(peer, "speaks no protocol that this store knows");
  }
}

HttpResponse Door::Respond(const Ip& peer, bool full, const HttpRequest& request) const {
  engine_.Submit(core::Tick{});  // So that the times shown are current.
  HttpResponse response = pages_(request, peer);
  response.headers.emplace_back(kIdentityHeader,
                                access_.IsNear(peer) ? identity_ : "details withheld");
  if (!tls_.empty()) response.headers.emplace_back(kTlsHeader, tls_);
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
