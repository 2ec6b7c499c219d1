#include "server/net/grpc_server.h"

#include <grpcpp/resource_quota.h>

#include <chrono>
#include <future>

#include "base/error.h"
#include "base/limits.h"
#include "server/net/grpc_call_dispatcher.h"
#include "server/net/grpc_health.h"
#include "server/net/grpc_reflection.h"
#include "server/net/grpc_service.h"

namespace muster::net {
namespace {

constexpr std::chrono::milliseconds kShutdownGrace(500);

int Milliseconds(absl::Duration duration) {
  return static_cast<int>(absl::ToInt64Milliseconds(duration));
}

void Configure(grpc::ServerBuilder& builder, const StoreLimits& limits) {
  // The optional filters cost CPU on each message. Calls check sizes and deadlines themselves.
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // gRPC receives a whole message, from any sender, before its size can be checked. Past this
  // quota, it cancels calls to free their memory.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(std::max<uint64_t>(limits.bytes / 4, 3 * kRequestBytesMax)));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                             Milliseconds(limits.first_bytes));
  // A silent peer is disconnected after the silence limit, plus at most one ping interval.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS,
                             Milliseconds(limits.silence / kStorePingsPerSilence));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(limits.silence));
  // During a long barrier a connection carries pings and no data. By default gRPC would close it
  // for that.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Channelz and bandwidth probing cost CPU on every connection, and the store needs neither.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // Without bandwidth probing the flow-control window never grows, so it starts large.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  builder.SetMaxReceiveMessageSize(-1);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", Milliseconds(limits.silence));
  // All of a job's ranks call at once when it starts, and newer versions of gRPC would reject part
  // of such a burst.
  builder.AddChannelArgument("grpc.server.max_pending_requests", static_cast<int>(kWorldSizeMax));
  builder.AddChannelArgument("grpc.server.max_pending_requests_hard_limit",
                             static_cast<int>(kWorldSizeMax));
}

std::shared_ptr<grpc::ServerCredentials> Credentials(const ServerCertificate& tls) {
  grpc::SslServerCredentialsOptions options(
      tls.client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_ca;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

class RunningGrpcServer final : public GrpcServer {
 public:
  RunningGrpcServer(EventLoop& loop, runtime::Engine& engine, GrpcCallerTracker callers,
                    const std::optional<ServerCertificate>& tls)
      : loop_(loop) {
    grpc::ServerBuilder builder;
    Configure(builder, engine.store().options().limits);
    builder.RegisterService(&service_);
    builder.RegisterService(&health_);
    builder.RegisterService(&reflection_);
    queue_ = builder.AddCompletionQueue();
    const auto accept = [&builder](std::shared_ptr<grpc::ServerCredentials> credentials) {
      return builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
          std::move(credentials));
    };
    acceptor_ = accept(grpc::InsecureServerCredentials());
    if (tls) tls_acceptor_ = accept(Credentials(*tls));
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return;
    poller_.emplace(loop, *queue_, [&engine] { engine.DeliverGrpcSlice(); });
    engine.SliceGrpcEffects([this] { poller_->RequestSlice(); });
    dispatcher_.emplace(loop, engine, std::move(callers), service_, *queue_, *poller_);
    dispatcher_->Start();
    health_.Start(*queue_);
    poller_->Start();
  }

  bool started() const { return server_ != nullptr; }

  void Adopt(Fd socket, bool encrypted) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.fd = socket.Release();
    // Newer versions of gRPC drop a connection that names no listener, though they never use it.
    parameters.listener_fd = parameters.fd;
    (encrypted ? tls_acceptor_ : acceptor_)->HandleNewConnection(&parameters);
  }

  void SetServing(bool serving) override { health_.SetServing(serving); }

  void Stop() override {
    std::promise<void> refusing;
    std::promise<void> drained;
    std::promise<void> health_drained;
    loop_.Post([&] {
      dispatcher_->Stop([&drained] { drained.set_value(); });
      health_.Stop([&health_drained] { health_drained.set_value(); });
      refusing.set_value();
    });
    refusing.get_future().wait();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
    drained.get_future().wait();
    health_drained.get_future().wait();
    poller_->Stop();
  }

 private:
  EventLoop& loop_;
  RawService service_;
  HealthService health_;
  ReflectionService reflection_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tls_acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<GrpcPoller> poller_;
  std::optional<CallDispatcher> dispatcher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    EventLoop& loop, runtime::Engine& engine, GrpcCallerTracker callers,
    const std::optional<ServerCertificate>& tls) {
  auto server = std::make_unique<RunningGrpcServer>(loop, engine, std::move(callers), tls);
  if (!server->started()) return Failure("cannot start gRPC").Hint("GRPC_VERBOSITY=debug says why");
  return std::unique_ptr<GrpcServer>(std::move(server));
}

}  // namespace muster::net
