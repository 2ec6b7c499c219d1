#include "server/net/grpc_call_dispatcher.h"

#include "server/net/grpc_session_call.h"
#include "server/net/grpc_unary_call.h"

namespace muster::net {
namespace {

// How many call objects wait for each method at a time. Further calls queue inside gRPC.
constexpr int kAwaitedUnaryCalls = 8;
constexpr int kAwaitedSessions = 64;

}  // namespace

CallDispatcher::CallDispatcher(EventLoop& loop, runtime::Engine& engine, GrpcCallerTracker callers,
                               RawService& service, grpc::ServerCompletionQueue& queue,
                               GrpcPoller& poller)
    : loop_(loop),
      engine_(engine),
      callers_(std::move(callers)),
      service_(service),
      queue_(queue),
      poller_(poller),
      pacer_(loop),
      read_delays_(loop),
      encoder_(loop) {}

void CallDispatcher::Start() {
  for (int index = 0; const RawService::Method& method : service_.methods()) {
    for (int i = 0; i < (method.op != nullptr ? kAwaitedUnaryCalls : kAwaitedSessions); ++i) {
      AwaitCall(index);
    }
    ++index;
  }
}

void CallDispatcher::Stop(std::function<void()> on_drained) { on_drained_ = std::move(on_drained); }

void CallDispatcher::AwaitCall(int method) {
  if (service_.methods()[static_cast<size_t>(method)].op != nullptr) {
    AwaitUnaryCall(*this, method);
  } else {
    AwaitSessionCall(*this, method);
  }
}

}  // namespace muster::net
