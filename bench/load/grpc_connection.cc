#include "bench/load/grpc_connection.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include "base/limits.h"
#include "base/time.h"
#include "bench/fatal_error.h"
#include "bench/load/loopback_socket.h"

namespace muster::bench {
namespace {

grpc::ByteBuffer ToBuffer(const GrpcConnection::Message& message, Signer* signer = nullptr) {
  std::string text = message.SerializeAsString();
  if (signer != nullptr) text += signer->SignBody("", text).value();
  const grpc::Slice bytes(text);
  return {&bytes, 1};
}

void FromBuffer(grpc::ByteBuffer& bytes, GrpcConnection::Message& message) {
  {
    grpc::ProtoBufferReader reader(&bytes);
    Require(reader.status().ok() && message.ParseFromZeroCopyStream(&reader),
            "the server's answer cannot be decoded");
  }
  bytes.Clear();
}

}  // namespace

bool GrpcTarget::Poll(absl::Time deadline) {
  const gpr_timespec until =
      gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                   gpr_time_from_micros(absl::ToInt64Microseconds(Until(deadline)), GPR_TIMESPAN));
  void* tag = nullptr;
  bool ok = false;
  if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) return false;
  auto& operation = *static_cast<GrpcConnection::Operation*>(tag);
  operation.ok = ok;
  operation.finished.Raise();
  return true;
}

// The channel's arguments are the same as those of muster's client library.
void GrpcConnection::Open(uint16_t port, Pings pings) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  if (pings == Pings::kAsMusterDoes) {
    const auto silence_ms = static_cast<int>(absl::ToInt64Milliseconds(kSilenceLimit));
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, silence_ms / kClientPingsPerSilence);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, silence_ms / kClientTimeoutsPerSilence);
    arguments.SetInt("grpc.http2.ping_timeout_ms", silence_ms / kClientTimeoutsPerSilence);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  stub_.emplace(grpc::CreateCustomInsecureChannelFromFd("muster", DialFromManyHosts(port).Release(),
                                                        arguments));
}

Task GrpcConnection::Call(std::string method, const Message& request, Message& reply) {
  grpc::ClientContext context;
  grpc::ByteBuffer bytes;
  grpc::Status status;
  Operation calling;
  const auto call = stub_->PrepareUnaryCall(&context, method, ToBuffer(request), &queue_);
  call->StartCall();
  call->Finish(&bytes, &status, &calling);
  co_await calling.finished.Next();
  if (!status.ok()) Die(method + " failed: " + status.error_message());
  FromBuffer(bytes, reply);
}

Task GrpcConnection::StartStream(std::string method) {
  stream_ = stub_->PrepareCall(&stream_context_, method, &queue_);
  stream_->StartCall(&writing_);
  stream_->Read(&incoming_, &reading_);
  co_await writing_.finished.Next();
  if (!writing_.ok) co_await DieWithStreamStatus();
}

Task GrpcConnection::LogIn(std::string method, const Token& token, std::string nonce) {
  stream_context_.AddMetadata(kLoginMetadata, "1");
  stream_ = stub_->PrepareCall(&stream_context_, method, &queue_);
  stream_->StartCall(&writing_);
  stream_->ReadInitialMetadata(&reading_);
  co_await writing_.finished.Next();
  co_await AwaitRead();
  const auto& metadata = stream_context_.GetServerInitialMetadata();
  const auto challenge = metadata.find(kChallengeMetadata);
  Require(challenge != metadata.end(), "the store sent no challenge");
  signer_.emplace(Signer::Side::kClient, token,
                  absl::string_view(challenge->second.data(), challenge->second.size()), nonce);
  stream_->Read(&incoming_, &reading_);
}

Task GrpcConnection::DieWithStreamStatus() {
  grpc::Status status;
  Operation finishing;
  stream_->Finish(&status, &finishing);
  co_await finishing.finished.Next();
  Die("a stream ended: " + status.error_message());
}

Task GrpcConnection::Write(const Message& message) {
  stream_->Write(ToBuffer(message, signer_ ? &*signer_ : nullptr), &writing_);
  co_await writing_.finished.Next();
  if (!writing_.ok) co_await DieWithStreamStatus();
}

Task GrpcConnection::AwaitRead() {
  co_await reading_.finished.Next();
  if (!reading_.ok) co_await DieWithStreamStatus();
}

Task GrpcConnection::Read(v1::Reply& reply) {
  co_await AwaitRead();
  const grpc::ByteBuffer bytes = incoming_;
  FromBuffer(incoming_, reply);
  Require(!signer_ || signer_->Verify(bytes, ReplyHead(reply).size()),
          "the store's answer is not signed with the token");
  stream_->Read(&incoming_, &reading_);
}

Task GrpcConnection::Read(Message& message) {
  co_await AwaitRead();
  FromBuffer(incoming_, message);
  stream_->Read(&incoming_, &reading_);
}

}  // namespace muster::bench
