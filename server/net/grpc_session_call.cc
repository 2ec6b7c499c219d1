#include "server/net/grpc_session_call.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "base/random.h"
#include "proto/heartbeat.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "proto/signer.h"
#include "server/net/grpc_call.h"
#include "server/net/grpc_request_limits.h"

namespace muster::net {
namespace {

// Once this many bytes or replies wait to be sent to a client, its requests are not read until it
// catches up.
constexpr size_t kUnsentBytesMax = size_t{16} << 20;
constexpr size_t kUnsentRepliesMax = 4096;
// This is enough for a join that lists the hosts of a large job.
constexpr size_t kApplicantRequestBytesMax = size_t{4} << 20;

}  // namespace

class SessionCall final : public GrpcCall {
 public:
  SessionCall(CallDispatcher& dispatcher, int method)
      : GrpcCall(dispatcher, method), queue_(dispatcher.poller_), stream_(&context()) {
    dispatcher.service_.RequestAsyncBidiStreaming(method, &context(), &stream_, queue_.get(),
                                                  &dispatcher.queue_, Await(started_));
  }

  void Perform(const core::Send& send) override {
    if (closing_) return;
    if (send.reply->has_membership() && std::exchange(is_applicant_, false)) {
      dispatcher().callers_.Admit(caller());
    }
    if (wants_heartbeats_ && send.reply->has_hello()) {
      return Queue(send.request_id, StartHeartbeats(*send.reply));
    }
    if (const size_t bytes = monitor_ ? dispatcher().encoder_.SizeOf(send.reply) : 0;
        bytes >= kAnnouncedBytesMin) {
      SendHeartbeat(bytes, send.request_id);
    }
    Queue(send.request_id, send.reply);
  }
  void Perform(const core::HangUp& /*hang_up*/) override { Close(); }

 private:
  struct Unsent {
    grpc::ByteBuffer bytes;
    // Held until it is sent, because the core counts a reply's memory only while it is held.
    core::SharedReply reply;
  };

  void Queue(uint64_t request_id, const core::SharedReply& reply) {
    if (closing_) return;
    const v1::Commit& commit = dispatcher().engine_.store().saved_commit();
    // A caller that has not been admitted learns nothing of the store's state.
    has_session_ |= reply->has_hello();
    const bool is_news =
        has_session_ && std::exchange(sent_commit_, commit.number()) != commit.number();
    std::optional<grpc::ByteBuffer> bytes = dispatcher().encoder_.Encode(
        request_id, is_news ? &commit : nullptr, reply, signer_ ? &*signer_ : nullptr);
    if (!bytes) return Close();
    unsent_.push_back({*std::move(bytes), reply});
    unsent_bytes_ += unsent_.back().bytes.Length();
    Advance();
  }

  // Returns whether the client offers heartbeats, and may be behind a proxy. On a direct connection
  // HTTP/2's pings do the same work for less.
  bool NeedsHeartbeats(const v1::HelloRequest& hello) const {
    const SocketAddress& seen = caller().address;
    return hello.heartbeats() &&
           hello.local_address() != Endpoint{seen.ip.ToString(), seen.port}.ToString();
  }

  // Returns a copy of the core's answer to the hello, which also asks for heartbeats.
  core::SharedReply StartHeartbeats(const v1::Reply& hello) {
    const absl::Duration interval =
        HeartbeatMonitor::IntervalFor(dispatcher().engine_.store().options().limits.silence);
    monitor_.emplace(HeartbeatMonitor::Side::kStore, interval);
    heartbeat_alarm_ = std::make_unique<Alarm>(dispatcher().loop_, [this] { OnHeartbeatDue(); });
    heartbeat_alarm_->Set(interval);
    auto reply = std::make_shared<v1::Reply>(hello);
    *reply->mutable_hello()->mutable_heartbeat_interval() = ToProto(interval);
    return reply;
  }

  void OnHeartbeatDue() {
    if (closing_ || !monitor_) return;
    if (monitor_->OnInterval(reading_ ? 0 : unsent_bytes_)) {
      // Replies that wait to be sent would otherwise keep the call open.
      context().TryCancel();
      return Close();
    }
    if (unsent_.empty()) SendHeartbeat(0, 0);
    heartbeat_alarm_->Set(monitor_->interval());
  }

  void SendHeartbeat(uint64_t next_bytes, uint64_t next_id) {
    auto reply = std::make_shared<v1::Reply>();
    reply->mutable_heartbeat()->set_next_bytes(next_bytes);
    reply->mutable_heartbeat()->set_next_id(next_id);
    Queue(0, reply);
  }

  void Close() {
    closing_ = true;
    CloseLink();
    Advance();
    EndReadDelay();
  }

  // The next read fails, and that closes the link.
  void OnDone() override { EndReadDelay(); }

  // Starts whichever of a write, a read and the end of the stream is due. gRPC allows one read and
  // one write at a time.
  void Advance() {
    if (!writing_ && !unsent_.empty()) {
      writing_ = true;
      if (const size_t bytes = unsent_.front().bytes.Length(); WritePacer::Applies(bytes)) {
        dispatcher().pacer_.Add(bytes, *Await(write_allowed_));
      } else {
        Write();
      }
    } else if (!writing_ && closing_) {
      writing_ = true;  // It stays set, so the stream is finished only once.
      stream_.Finish(grpc::Status::OK, Await(finished_));
    }
    if (!reading_ && !closing_ && unsent_bytes_ < kUnsentBytesMax &&
        unsent_.size() < kUnsentRepliesMax && !IsBackedUp()) {
      reading_ = true;
      stream_.Read(&incoming_, Await(read_));
    }
  }

  void Write() {
    stream_.Write(unsent_.front().bytes, Await(written_));
    EndReadDelay();
  }

  void EndReadDelay() {
    if (read_delay_) dispatcher().read_delays_.End(*read_delay_);
  }

  // Takes note of `request`, and returns whether the client has so far received each reply before
  // sending its next request.
  bool IsSequential(const v1::Request& request) {
    const auto& acknowledged = request.acknowledged();
    is_sequential_ =
        is_sequential_ && (last_id_ == 0 || std::find(acknowledged.begin(), acknowledged.end(),
                                                      last_id_) != acknowledged.end());
    if (!request.has_hello()) last_id_ = request.id();
    return is_sequential_;
  }

  void OnStart() {
    queue_.StartPolling();
    absl::Status opened = Begin();
    if (opened.ok() && !caller().logs_in) opened = OpenLinkByMetadata(/*unary=*/false);
    if (!opened.ok()) return Refuse(opened);
    if (caller().logs_in) {
      // The link is opened before the login, so that the core closes it if no hello comes in time.
      OpenLink(/*unary=*/false, {.applicant = true});
      challenge_ = RandomHex(kNonceDigits);
      context().AddInitialMetadata(kChallengeMetadata, challenge_);
      stream_.SendInitialMetadata(Await(challenge_sent_));
    }
    Advance();
  }

  // Decodes the hello that answers the challenge into `request`, and authenticates the caller by
  // it.
  absl::Status LogIn(v1::Request& request) {
    const std::string challenge = std::exchange(challenge_, "");
    if (incoming_.Length() > kTextBytesMax) return UsageError("the hello is too large");
    MUSTER_RETURN_IF_ERROR(DecodeRequest(incoming_, request));
    const v1::HelloRequest& hello = request.hello();
    absl::StatusOr<AccessControl::Admission> admission =
        access().CheckLogin(caller().address.ip, challenge, hello.login(), incoming_);
    if (!admission.ok() && !hello.store_id().empty() && dispatcher().engine_.is_active() &&
        hello.store_id() != dispatcher().engine_.store().options().store_id) {
      return Error(absl::StatusCode::kDataLoss, "the store restarted, and its state is gone")
          .Note("the one that answers now has another token");
    }
    MUSTER_RETURN_IF_ERROR(LogIfRefused(admission.status()));
    signer_ = std::move(admission->signer);
    is_applicant_ = admission->rights.applicant;
    Grant(admission->rights);
    return absl::OkStatus();
  }

  // Verifies the message that was just read, and decodes it into `request`.
  absl::Status DecodeIncoming(v1::Request& request) {
    if (!challenge_.empty()) return LogIn(request);
    if (signer_ && !signer_->Verify(incoming_, 0)) {
      return LogIfRefused(Error(absl::StatusCode::kPermissionDenied,
                                "a request was changed on its way to the store")
                              .Hint("check that the address is the store's own"));
    }
    if (is_applicant_ && incoming_.Length() > kApplicantRequestBytesMax) {
      return UsageError("the request is too large for a caller without a token");
    }
    const ItemCheck items = CheckItemCounts(incoming_, *v1::Request::descriptor());
    return items.status.ok() ? DecodeRequest(incoming_, request) : RefuseItems(items, request);
  }

  // Answers a request that has too many items, and puts in `request` only what it acknowledges, so
  // that the session goes on. Fails if the request's id is not among the fields that can be read.
  absl::Status RefuseItems(const ItemCheck& items, v1::Request& request) {
    grpc::ProtoBufferReader reader(&incoming_);
    if (!absl::IsResourceExhausted(items.status) ||
        !request.ParseFromBoundedZeroCopyStream(&reader, items.sound_bytes) || request.id() == 0) {
      return items.status;
    }
    auto reply = std::make_shared<v1::Reply>();
    *reply->mutable_error() = ToProblem(items.status);
    Queue(request.id(), reply);
    // The core has never seen this id, so cancelling it does nothing.
    request.set_cancel(request.id());
    return absl::OkStatus();
  }

  void OnRead(bool ok) {
    if (!ok || closing_) return Close();
    v1::Request request;
    if (const absl::Status decoded = DecodeIncoming(request); !decoded.ok()) return Refuse(decoded);
    incoming_.Clear();
    if (monitor_) monitor_->OnMessage(request.heartbeat().next_bytes());
    if (request.heartbeat().wants_answer() && has_session_) SendHeartbeat(0, 0);
    if (request.has_heartbeat()) return ResumeReading();
    if (request.has_hello()) wants_heartbeats_ = NeedsHeartbeats(request.hello());
    // See ReadDelays. There is no delay after a read-only request, because that may wait for a long
    // time while the client sends others.
    const bool may_delay =
        IsSequential(request) && !IsReadOnly(request) && dispatcher().read_delays_.IsWorthwhile();
    Submit(std::move(request));
    if (may_delay && !writing_ && !closing_) {
      read_delay_ = dispatcher().read_delays_.Add(*Await(read_delay_ended_));
    } else {
      ResumeReading();
    }
  }

  void ResumeReading() {
    read_delay_.reset();
    reading_ = false;
    Advance();
  }

  void OnWritten(bool ok) {
    writing_ = false;
    unsent_bytes_ -= unsent_.front().bytes.Length();
    unsent_.pop_front();
    if (monitor_ && !reading_) monitor_->ForgetSilence();
    if (ok) return Advance();
    unsent_.clear();
    Close();
  }

  GrpcPoller::SessionQueue queue_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_;
  grpc::ByteBuffer incoming_;
  // The replies that have yet to be sent. The first is the one being written.
  std::deque<Unsent> unsent_;
  size_t unsent_bytes_ = 0;
  bool reading_ = false;
  bool writing_ = false;
  bool closing_ = false;
  bool has_session_ = false;
  uint64_t sent_commit_ = 0;
  uint64_t last_id_ = 0;
  bool is_sequential_ = true;
  // Set while the next read is delayed. `reading_` stays set meanwhile.
  std::optional<ReadDelays::Handle> read_delay_;
  // The login's challenge. It is cleared when the hello that answers it arrives.
  std::string challenge_;
  std::optional<Signer> signer_;
  // Whether the caller is an applicant that has not become a member yet.
  bool is_applicant_ = false;
  bool wants_heartbeats_ = false;
  // These two are set once heartbeats have started.
  std::optional<HeartbeatMonitor> monitor_;
  std::unique_ptr<Alarm> heartbeat_alarm_;
  Completion started_ = Then([this](bool ok) {
    if (ok) OnStart();
  });
  Completion challenge_sent_ = Then([](bool /*ok*/) {});
  Completion read_ = Then([this](bool ok) { OnRead(ok); });
  Completion read_delay_ended_ = Then([this](bool /*ok*/) { ResumeReading(); });
  Completion write_allowed_ = Then([this](bool /*ok*/) { Write(); });
  Completion written_ = Then([this](bool ok) { OnWritten(ok); });
  Completion finished_ = Then([](bool /*ok*/) {});
};

void AwaitSessionCall(CallDispatcher& dispatcher, int method) {
  new SessionCall(dispatcher, method);
}

}  // namespace muster::net
