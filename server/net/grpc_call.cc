#include "server/net/grpc_call.h"

#include <grpcpp/impl/codegen/proto_utils.h>

#include <memory>

#include "base/error.h"
#include "proto/messages.h"
#include "proto/validate.h"

namespace muster::net {

absl::Status DecodeRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  MUSTER_RETURN_IF_ERROR(ValidateRequestSize(bytes.Length()));
  grpc::ProtoBufferReader reader(&bytes);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return UsageError("the request is not a valid message of muster/v1/store.proto")
      .Hint("text fields must be UTF-8");
}

GrpcCall::GrpcCall(CallDispatcher& dispatcher, int method)
    : dispatcher_(dispatcher), method_(method) {
  ++dispatcher_.calls_;
  context_.AsyncNotifyWhenDone(&done_);
}

GrpcCall::~GrpcCall() {
  CloseLink();
  if (--dispatcher_.calls_ == 0 && dispatcher_.on_drained_) dispatcher_.on_drained_();
}

absl::Status GrpcCall::Begin() {
  // gRPC delivers the `done_` tag only for a call that starts, so it is not counted until now.
  if (!is_done_) Await(done_);
  has_begun_ = true;
  if (dispatcher_.on_drained_)
    return Error(absl::StatusCode::kUnavailable, "the store is shutting down");
  dispatcher_.AwaitCall(method_);
  caller_ = GrpcCaller::Of(context_, access());
  MUSTER_RETURN_IF_ERROR(LogIfRefused(access().CheckEncrypted(caller_.encrypted)));
  uint64_t& calls = dispatcher_.calls_by_connection_[caller_.address];
  // muster's clients open a connection for each login. So a connection gets one such call, which
  // limits what an unauthenticated caller can hold.
  const uint64_t limit = caller_.logs_in ? 1 : dispatcher_.engine_.store().options().limits.waits;
  if (calls >= limit) return core::TooManyWaits(limit);
  ++calls;
  counted_ = true;
  return absl::OkStatus();
}

absl::Status GrpcCall::OpenLinkByMetadata(bool unary) {
  const absl::StatusOr<core::Rights> rights =
      access().CheckGrpc(caller_.address.ip, caller_.authorization);
  MUSTER_RETURN_IF_ERROR(LogIfRefused(rights.status()));
  origin_ = dispatcher_.callers_.Admit(caller_);
  OpenLink(unary, *rights);
  return absl::OkStatus();
}

void GrpcCall::OpenLink(bool unary, const core::Rights& rights) {
  unary_ = unary;
  CountSession(1);
  link_ = dispatcher_.engine_.Register(*this, runtime::LinkKind::kGrpc);
  dispatcher_.engine_.Submit(core::Opened{link_, caller_.address.ip, unary, rights, origin_});
}

void GrpcCall::Grant(const core::Rights& rights) {
  // An applicant's connection counts as unauthenticated until it has become a member.
  if (!rights.applicant) origin_ = dispatcher_.callers_.Admit(caller_);
  access().CountSession(origin_, 1);
  dispatcher_.engine_.Submit(core::LoggedIn{link_, rights, origin_});
}

void GrpcCall::CloseLink() {
  if (std::exchange(counted_, false) && --dispatcher_.calls_by_connection_[caller_.address] == 0) {
    dispatcher_.calls_by_connection_.erase(caller_.address);
  }
  if (link_ == 0) return;
  CountSession(-1);
  dispatcher_.engine_.Close(std::exchange(link_, 0));
}

absl::Status GrpcCall::LogIfRefused(absl::Status admitted) const {
  if (!admitted.ok()) dispatcher_.callers_.LogRefusal(caller_, admitted);
  return admitted;
}

void GrpcCall::Refuse(const absl::Status& error) {
  auto reply = std::make_shared<v1::Reply>();
  *reply->mutable_error() = ToProblem(error);
  Perform(core::Send{0, 0, std::move(reply)});
  Perform(core::HangUp{0});
}

void GrpcCall::CountSession(int change) {
  if (unary_) return;
  access().CountSession(origin_, change);
  dispatcher_.read_delays_.CountSession(change);
}

}  // namespace muster::net
