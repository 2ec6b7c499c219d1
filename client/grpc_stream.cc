#include "client/grpc_stream.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <array>
#include <deque>
#include <mutex>

#include "base/limits.h"
#include "base/time.h"

namespace muster {
namespace {

std::shared_ptr<grpc::Channel> OpenChannel(Fd socket, absl::Duration silence_limit) {
  // gRPC initialises itself for its first user and shuts down after its last. Doing both on every
  // reconnect is slow and races with its own threads, so this reference is never released.
  [[maybe_unused]] static const bool kGrpcInitialised = (grpc_init(), true);
  const auto milliseconds = [](absl::Duration duration) {
    return static_cast<int>(absl::ToInt64Milliseconds(duration));
  };
  const int timeout = milliseconds(silence_limit / kClientTimeoutsPerSilence);
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS,
                   milliseconds(silence_limit / kClientPingsPerSilence));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, timeout);
  arguments.SetInt("grpc.http2.ping_timeout_ms", timeout);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // Probing the bandwidth-delay product costs the store a ping for each reply. A large fixed
  // flow-control window serves the same purpose.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  return grpc::CreateCustomInsecureChannelFromFd("muster", socket.Release(), arguments);
}

class GrpcStream final : public Stream {
 public:
  GrpcStream(Fd socket, const std::string& authority, absl::Duration silence_limit)
      : stub_(OpenChannel(std::move(socket), silence_limit)) {
    context_.set_authority(authority);
    context_.AddMetadata(kLoginMetadata, "1");
    call_ = stub_.PrepareCall(&context_, "/muster.v1.Store/Session", &queue_);
    call_->StartCall(&writing_);  // This counts as the first write.
    call_->ReadInitialMetadata(&reading_);
  }

  ~GrpcStream() override { Finish(); }

  std::string Finish() override {
    if (std::exchange(finished_, true)) return "";
    Cancel();
    while (reading_) AwaitRead(absl::InfiniteFuture());
    void* tag = nullptr;
    bool ok = false;
    if (writing_) queue_.Next(&tag, &ok);
    grpc::Status status;
    call_->Finish(&status, &status);
    queue_.Shutdown();
    while (queue_.Next(&tag, &ok)) {
    }
    return status.error_code() == grpc::StatusCode::CANCELLED ? "" : status.error_message();
  }

  std::optional<std::string> AwaitChallenge(absl::Time deadline) override {
    if (!AwaitRead(deadline)) return std::nullopt;
    Read();
    const auto& metadata = context_.GetServerInitialMetadata();
    const auto challenge = metadata.find(kChallengeMetadata);
    if (challenge == metadata.end()) return "";
    return std::string(challenge->second.data(), challenge->second.size());
  }

  void SignWith(Signer signer) override {
    const std::lock_guard lock(mutex_);
    signer_.emplace(std::move(signer));
  }

  bool is_signed() const override {
    const std::lock_guard lock(mutex_);
    return signer_.has_value();
  }

  void Write(const v1::Request& request) override {
    const size_t size = request.ByteSizeLong();
    const grpc::Slice body(size);
    request.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(body.begin()));
    const std::lock_guard lock(mutex_);
    const absl::StatusOr<std::string> trailer =
        signer_ ? signer_->SignBody("", {reinterpret_cast<const char*>(body.begin()), size})
                : std::string();
    if (!trailer.ok()) return CancelLocked();
    const std::array<grpc::Slice, 2> slices = {body, grpc::Slice(*trailer)};
    unsent_.emplace_back(slices.data(), slices.size());
    WriteNextLocked();
  }

  std::optional<v1::Reply> Next(absl::Time deadline) override {
    v1::Reply reply;
    if (!AwaitRead(deadline) || !Decode(reply) || !Verify(reply)) return std::nullopt;
    // A large reply's memory would otherwise be kept until the next reply.
    incoming_.Clear();
    Read();
    return reply;
  }

  bool has_ended() const override { return !reading_; }

  void Cancel() override {
    const std::lock_guard lock(mutex_);
    CancelLocked();
  }

 private:
  void Read() {
    reading_ = true;
    call_->Read(&incoming_, &reading_);
  }

  // Waits for the read that is under way, and returns whether there was one and it succeeded.
  // Meanwhile it starts each queued write when the previous one completes.
  bool AwaitRead(absl::Time deadline) {
    while (reading_) {
      void* tag = nullptr;
      bool ok = false;
      const gpr_timespec until =
          deadline == absl::InfiniteFuture()
              ? gpr_inf_future(GPR_CLOCK_MONOTONIC)
              : gpr_time_add(
                    gpr_now(GPR_CLOCK_MONOTONIC),
                    gpr_time_from_micros(absl::ToInt64Microseconds(Until(deadline)), GPR_TIMESPAN));
      if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) break;
      if (tag == &reading_) {
        reading_ = false;
        return ok;
      }
      const std::lock_guard lock(mutex_);
      writing_ = false;
      broken_ = broken_ || !ok;
      WriteNextLocked();
    }
    return false;
  }

  // Removes the signature from `reply`. Returns false if the stream is signed and it is wrong.
  bool Verify(v1::Reply& reply) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(has_replied_, true) && reply.signature().empty()) signer_.reset();
    reply.clear_signature();
    return !signer_ || signer_->Verify(incoming_, ReplyHead(reply).size());
  }

  // The caller must hold mutex_.
  void CancelLocked() {
    broken_ = true;
    context_.TryCancel();
  }

  bool Decode(v1::Reply& reply) {
    grpc::ProtoBufferReader reader(&incoming_);
    return reader.status().ok() && reply.ParseFromZeroCopyStream(&reader);
  }

  // Starts the next queued write, unless one is under way, since gRPC allows only one at a time.
  // The caller must hold mutex_.
  void WriteNextLocked() {
    if (writing_ || broken_ || unsent_.empty()) return;
    writing_ = true;
    call_->Write(unsent_.front(), &writing_);
    unsent_.pop_front();
  }

  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::ByteBuffer incoming_;
  // The addresses of reading_ and writing_ are the completion queue's tags for reads and writes.
  bool reading_ = true;
  bool has_replied_ = false;
  bool finished_ = false;

  mutable std::mutex mutex_;
  std::optional<Signer> signer_;         // Guarded by mutex_.
  bool writing_ = true;                  // Guarded by mutex_.
  bool broken_ = false;                  // Guarded by mutex_.
  std::deque<grpc::ByteBuffer> unsent_;  // Guarded by mutex_.
};

}  // namespace

std::unique_ptr<Stream> Stream::Open(Fd socket, const std::string& authority,
                                     absl::Duration silence_limit) {
  return std::make_unique<GrpcStream>(std::move(socket), authority, silence_limit);
}

}  // namespace muster
