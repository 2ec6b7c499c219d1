#include "server/net/grpc_health.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/method_handler.h>

#include <algorithm>
#include <array>
#include <utility>

#include "server/net/grpc_completion.h"
#include "server/net/grpc_request_limits.h"
#include "server/net/health.pb.h"

namespace muster::net {
namespace {

namespace health = grpc::health::v1;

constexpr std::array<const char*, 2> kHealthyServices = {"", "muster.v1.Store"};
// The position of Watch among the methods that the constructor adds.
constexpr int kWatchMethod = 2;
// Watchers need no token, so this bounds what one of them can hold.
constexpr int kWatchesPerConnectionMax = 16;

bool IsKnownService(const std::string& name) {
  return std::ranges::find(kHealthyServices, name) != kHealthyServices.end();
}

health::HealthCheckResponse HealthResponse(health::HealthCheckResponse::ServingStatus status) {
  health::HealthCheckResponse response;
  response.set_status(status);
  return response;
}

health::HealthCheckResponse::ServingStatus StatusOf(const HealthService& service) {
  return service.is_serving() ? health::HealthCheckResponse::SERVING
                              : health::HealthCheckResponse::NOT_SERVING;
}

grpc::Status CheckHealth(HealthService* service, grpc::ServerContext* /*context*/,
                         const grpc::ByteBuffer* bytes, health::HealthCheckResponse* response) {
  health::HealthCheckRequest request;
  if (grpc::Status decoded = DecodeSmallRequest(*bytes, request); !decoded.ok()) return decoded;
  if (!IsKnownService(request.service())) return {grpc::StatusCode::NOT_FOUND, "unknown service"};
  response->set_status(StatusOf(*service));
  return grpc::Status::OK;
}

grpc::Status ListHealth(HealthService* service, grpc::ServerContext* /*context*/,
                        const grpc::ByteBuffer* bytes, health::HealthListResponse* response) {
  health::HealthListRequest request;
  if (grpc::Status decoded = DecodeSmallRequest(*bytes, request); !decoded.ok()) return decoded;
  for (const char* name : kHealthyServices) {
    (*response->mutable_statuses())[name].set_status(StatusOf(*service));
  }
  return grpc::Status::OK;
}

}  // namespace

// One call of Watch. It deletes itself when gRPC has completed all of its operations.
class HealthService::WatchCall {
 public:
  explicit WatchCall(HealthService& service) : service_(service), writer_(&context_) {
    service.calls_.insert(this);
    context_.AsyncNotifyWhenDone(&done_);
    service.RequestAsyncServerStreaming(kWatchMethod, &context_, &request_, &writer_,
                                        service.queue_, service.queue_, &started_);
  }

  ~WatchCall() {
    if (!peer_.empty() && --service_.calls_by_connection_[peer_] == 0) {
      service_.calls_by_connection_.erase(peer_);
    }
    service_.calls_.erase(this);
    if (service_.calls_.empty() && service_.on_drained_) service_.on_drained_();
  }

  // Unless a write is under way, sends the status if it has changed, or ends the call with
  // NOT_SERVING if the store is stopping.
  void MaybeWrite() {
    if (busy_ || is_done_ || is_finished_) return;
    if (!service_.on_drained_) {
      if (sent_ == health::HealthCheckResponse::SERVICE_UNKNOWN || sent_ == StatusOf(service_))
        return;
      busy_ = true;
      sent_ = StatusOf(service_);
      return writer_.Write(HealthResponse(sent_), &written_);
    }
    busy_ = is_finished_ = true;
    writer_.WriteAndFinish(HealthResponse(health::HealthCheckResponse::NOT_SERVING), {},
                           {grpc::StatusCode::UNAVAILABLE, "the store is shutting down"},
                           &written_);
  }

 private:
  void OnStart() {
    if (!service_.on_drained_) new WatchCall(service_);
    peer_ = context_.peer();
    if (++service_.calls_by_connection_[peer_] > kWatchesPerConnectionMax) {
      is_finished_ = true;
      return writer_.Finish({grpc::StatusCode::RESOURCE_EXHAUSTED, "too many watches"}, &written_);
    }
    health::HealthCheckRequest request;
    const grpc::Status decoded = DecodeSmallRequest(request_, request);
    request_.Clear();
    if (!decoded.ok()) {
      is_finished_ = true;
      return writer_.Finish(decoded, &written_);
    }
    sent_ = IsKnownService(request.service()) ? StatusOf(service_)
                                              : health::HealthCheckResponse::SERVICE_UNKNOWN;
    writer_.Write(HealthResponse(sent_), &written_);
  }

  HealthService& service_;
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
  grpc::ServerAsyncWriter<health::HealthCheckResponse> writer_;
  std::string peer_;
  health::HealthCheckResponse::ServingStatus sent_ = health::HealthCheckResponse::SERVICE_UNKNOWN;
  // Whether the call has yet to start, or a write is under way.
  bool busy_ = true;
  bool is_finished_ = false;
  bool is_done_ = false;
  // gRPC delivers `done_` only for a call that starts.
  Completion started_ = [this](bool ok) {
    if (ok) return OnStart();
    delete this;
  };
  Completion written_ = [this](bool /*ok*/) {
    busy_ = false;
    if (!is_done_) return MaybeWrite();
    delete this;
  };
  Completion done_ = [this](bool /*ok*/) {
    is_done_ = true;
    if (!busy_) delete this;
  };
};

HealthService::HealthService() {
  using grpc::internal::RpcMethod;
  using grpc::internal::RpcMethodHandler;
  using grpc::internal::RpcServiceMethod;
  AddMethod(new RpcServiceMethod(
      "/grpc.health.v1.Health/Check", RpcMethod::NORMAL_RPC,
      new RpcMethodHandler<HealthService, grpc::ByteBuffer, health::HealthCheckResponse>(
          CheckHealth, this)));
  AddMethod(new RpcServiceMethod(
      "/grpc.health.v1.Health/List", RpcMethod::NORMAL_RPC,
      new RpcMethodHandler<HealthService, grpc::ByteBuffer, health::HealthListResponse>(ListHealth,
                                                                                        this)));
  AddMethod(
      new RpcServiceMethod("/grpc.health.v1.Health/Watch", RpcMethod::SERVER_STREAMING, nullptr));
  MarkMethodAsync(kWatchMethod);
}

void HealthService::Start(grpc::ServerCompletionQueue& queue) {
  queue_ = &queue;
  new WatchCall(*this);
}

void HealthService::SetServing(bool serving) {
  is_serving_ = serving;
  for (WatchCall* call : calls_) call->MaybeWrite();
}

void HealthService::Stop(std::function<void()> on_drained) {
  on_drained_ = std::move(on_drained);
  for (WatchCall* call : calls_) call->MaybeWrite();
}

}  // namespace muster::net
