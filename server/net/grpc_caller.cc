#include "server/net/grpc_caller.h"

#include <grpcpp/grpcpp.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

namespace muster::net {
namespace {

// Parses gRPC's "ipv4:10.0.0.5:4242" or "ipv6:%5B::1%5D:4242". Anything else gives the wildcard
// address, which is admitted only if every address is allowed.
SocketAddress ParsePeer(const std::string& peer) {
  std::string text = absl::StrReplaceAll(peer, {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
  text = text.substr(text.find(':') + 1);
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (!absl::SimpleAtoi(text.substr(colon + 1), &port)) return {};
  return {Ip::Parse(text.substr(0, std::min(colon, text.find('%')))).value_or(Ip()),
          static_cast<uint16_t>(port)};
}

bool IsEncrypted(const grpc::ServerContext& context) {
  const std::shared_ptr<const grpc::AuthContext> security = context.auth_context();
  if (security == nullptr) return false;
  const auto types = security->FindPropertyValues(GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME);
  return !types.empty() && types[0] == GRPC_SSL_TRANSPORT_SECURITY_TYPE;
}

}  // namespace

GrpcCaller GrpcCaller::Of(const grpc::ServerContext& context, const AccessControl& access) {
  const auto& metadata = context.client_metadata();
  const auto header = metadata.find("authorization");
  // IsEncrypted() is slow, so it is skipped if the store has no TLS.
  return {ParsePeer(context.peer()), access.has_tls() && IsEncrypted(context),
          header == metadata.end() ? "" : std::string(header->second.data(), header->second.size()),
          metadata.contains(kLoginMetadata)};
}

std::string GrpcCallerTracker::Admit(const GrpcCaller& caller) {
  const std::optional<int> fd = unauthenticated_.Remove(caller.address);
  if (!access_.IsThisHost(caller.address.ip)) return caller.address.ip.ToString();
  std::string& origin = local_origins_[caller.address];
  if (fd) origin = access_.OriginOf(*fd, caller.address);
  return origin;
}

}  // namespace muster::net
