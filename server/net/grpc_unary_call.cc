#include "server/net/grpc_unary_call.h"

#include <grpcpp/support/async_unary_call.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "proto/operations.h"
#include "server/net/grpc_call.h"
#include "server/net/grpc_request_limits.h"

namespace muster::net {
namespace {

// A request times out this long before its gRPC deadline, so that the caller gets the store's
// diagnosis and not just DEADLINE_EXCEEDED.
constexpr absl::Duration kDeadlineMargin = absl::Milliseconds(200);

}  // namespace

class UnaryCall final : public GrpcCall {
 public:
  UnaryCall(CallDispatcher& dispatcher, int method)
      : GrpcCall(dispatcher, method), responder_(&context()) {
    dispatcher.service_.RequestAsyncUnary(method, &context(), &payload_, &responder_,
                                          &dispatcher.queue_, &dispatcher.queue_, Await(started_));
  }

  void Perform(const core::Send& send) override {
    if (std::exchange(answered_, true)) return;
    reply_ = send.reply;
    responder_.Finish(
        dispatcher().encoder_.Encode(0, nullptr, send.reply, nullptr).value_or(grpc::ByteBuffer()),
        grpc::Status::OK, Await(finished_));
  }
  void Perform(const core::HangUp& /*hang_up*/) override { CloseLink(); }
  void Abort(const absl::Status& reason) override { Refuse(reason); }

 private:
  void OnDone() override { CloseLink(); }

  void OnStart() {
    absl::Status opened = Begin();
    if (opened.ok()) opened = OpenLinkByMetadata(/*unary=*/true);
    if (!opened.ok()) return Refuse(opened);
    v1::Request request;
    const auto* op = dispatcher().service_.methods()[static_cast<size_t>(method())].op;
    const ItemCheck items = CheckItemCounts(payload_, *op->message_type());
    if (!items.status.ok()) return Refuse(items.status);
    const absl::Status decoded =
        DecodeRequest(payload_, *v1::Request::GetReflection()->MutableMessage(&request, op));
    if (!decoded.ok()) return Refuse(decoded);
    payload_.Clear();
    const absl::Duration left =
        absl::FromChrono(context().deadline()) - absl::Now() - kDeadlineMargin;
    if (left < TimeoutOf(request)) SetTimeout(request, std::max(left, absl::ZeroDuration()));
    Submit(std::move(request));
  }

  grpc::ByteBuffer payload_;
  // Held until the call ends, because the core counts a reply's memory only while it is held.
  core::SharedReply reply_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder_;
  bool answered_ = false;
  Completion started_ = Then([this](bool ok) {
    if (ok) OnStart();
  });
  Completion finished_ = Then([](bool /*ok*/) {});
};

void AwaitUnaryCall(CallDispatcher& dispatcher, int method) { new UnaryCall(dispatcher, method); }

}  // namespace muster::net
