#include "server/net/grpc_calls.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "proto/messages.h"
#include "proto/validate.h"

namespace muster::net {
namespace {

// Calls listened for at once, per method. More than that wait inside gRPC.
constexpr int kListeningCalls = 8;
constexpr int kListeningSessions = 64;
// A client that has left this much unread is not read from until it catches up.
constexpr size_t kUnsentBytesMax = size_t{16} << 20;
constexpr size_t kUnsentRepliesMax = 4096;
// Room for a join that lists the hosts of a large job.
constexpr size_t kApplicationBytesMax = size_t{4} << 20;
// A unary call is answered this long before its gRPC deadline, so that it hears why.
constexpr absl::Duration kDeadlineMargin = absl::Milliseconds(200);

absl::Status Decode(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  MUSTER_RETURN_IF_ERROR(ValidateRequestSize(bytes.Length()));
  grpc::ProtoBufferReader reader(&bytes);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return UsageError("the request is not a valid message of muster/v1/store.proto")
      .Hint("text fields must be UTF-8");
}

}  // namespace

RawService::RawService() {
  const google::protobuf::Descriptor& request = *v1::Request::descriptor();
  const google::protobuf::ServiceDescriptor& service = *request.file()->service(0);
  for (int i = 0; i < service.method_count(); ++i) {
    const google::protobuf::MethodDescriptor& method = *service.method(i);
    std::string field(method.name());
    field[0] = absl::ascii_tolower(static_cast<unsigned char>(field[0]));
    methods_.push_back({absl::StrCat("/", service.full_name(), "/", method.name()),
                        request.FindFieldByCamelcaseName(field)});
  }
  // gRPC keeps pointers to the paths, so the list must be complete first.
  for (int i = 0; const Method& method : methods_) {
    using grpc::internal::RpcMethod;
    AddMethod(new grpc::internal::RpcServiceMethod(
        method.path.c_str(),
        method.op != nullptr ? RpcMethod::NORMAL_RPC : RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRaw(i++);
  }
}

class GrpcCall : public Link {
 public:
  GrpcCall(CallHub& hub, int method) : hub_(hub), method_(method) {
    ++hub_.calls_;
    context_.AsyncNotifyWhenDone(&done_);
  }
  ~GrpcCall() override {
    CloseLink();
    if (--hub_.calls_ == 0 && hub_.drained_) hub_.drained_();
  }

 protected:
  // Returns a completion that runs `handler`, then deletes the call if nothing else is under way.
  template <typename Handler>
  Completion Then(Handler handler) {
    return [this, handler](bool ok) {
      handler(ok);
      if (--operations_ == 0) delete this;
    };
  }
  // The tag for an operation that is about to start.
  Completion* Await(Completion& completion) {
    ++operations_;
    return &completion;
  }

  // The call has finished, or its client has gone.
  virtual void OnDone() = 0;

  // For a call that has just come in.
  absl::Status Begin() {
    // gRPC delivers this tag only for a call that starts.
    if (!over_) Await(done_);
    started_up_ = true;
    if (hub_.drained_) return Error(absl::StatusCode::kUnavailable, "the store is shutting down");
    hub_.Listen(method_);
    caller_ = GrpcCaller::Of(context_, access());
    MUSTER_RETURN_IF_ERROR(LogIfRefused(access().CheckEncrypted(caller_.encrypted)));
    uint64_t& calls = hub_.calls_by_connection_[caller_.address];
    // muster's clients open a connection for each login, and a stranger gets no more.
    const uint64_t limit = caller_.logs_in ? 1 : hub_.engine_.store().options().limits.waits;
    if (calls >= limit) return core::TooManyWaits(limit);
    ++calls;
    counted_ = true;
    return absl::OkStatus();
  }
  // For a caller that does not log in. On failure the call has no link.
  absl::Status OpenLinkByMetadata(bool unary) {
    const absl::StatusOr<core::Rights> rights =
        access().CheckGrpc(caller_.address.ip, caller_.authorization);
    MUSTER_RETURN_IF_ERROR(LogIfRefused(rights.status()));
    origin_ = hub_.callers_.Admit(caller_);
    OpenLink(unary, *rights);
    return absl::OkStatus();
  }
  void OpenLink(bool unary, const core::Rights& rights) {
    unary_ = unary;
    CountSession(1);
    link_ = hub_.engine_.Register(*this);
    hub_.engine_.Submit(core::Opened{link_, caller_.address.ip, unary, rights, origin_});
  }
  // For a session whose link was opened before it had logged in.
  void Grant(const core::Rights& rights) {
    // An applicant counts as a stranger until it has a place.
    if (!rights.applicant) origin_ = hub_.callers_.Admit(caller_);
    access().CountSession(origin_, 1);
    hub_.engine_.Submit(core::LoggedIn{link_, rights, origin_});
  }
  void CloseLink() {
    if (std::exchange(counted_, false) && --hub_.calls_by_connection_[caller_.address] == 0) {
      hub_.calls_by_connection_.erase(caller_.address);
    }
    if (link_ == 0) return;
    CountSession(-1);
    hub_.engine_.Close(std::exchange(link_, 0));
  }
  absl::Status LogIfRefused(absl::Status admitted) const {
    if (!admitted.ok()) hub_.callers_.LogRefusal(caller_, admitted);
    return admitted;
  }
  void Submit(v1::Request request) {
    hub_.engine_.Submit(core::Received{link_, std::move(request)});
  }
  void Refuse(const absl::Status& error) {
    auto reply = std::make_shared<v1::Reply>();
    *reply->mutable_error() = ToProblem(error);
    Perform(core::Send{0, 0, std::move(reply)});
    Perform(core::HangUp{0});
  }

  CallHub& hub() { return hub_; }
  Access& access() const { return hub_.callers_.access(); }
  const GrpcCaller& caller() const { return caller_; }
  int method() const { return method_; }
  grpc::ServerContext& context() { return context_; }

 private:
  void CountSession(int change) {
    if (unary_) return;
    access().CountSession(origin_, change);
    hub_.read_delays_.CountSession(change);
  }

  CallHub& hub_;
  const int method_;
  grpc::ServerContext context_;
  GrpcCaller caller_;
  std::string origin_;
  bool counted_ = false;
  bool unary_ = false;
  core::LinkId link_ = 0;
  int operations_ = 0;
  bool started_up_ = false;
  bool over_ = false;
  Completion conclude_ = Then([this](bool /*ok*/) { OnDone(); });
  // A call that is cancelled at once can be done before its start is delivered.
  Completion done_ = [this](bool /*ok*/) {
    over_ = true;
    if (started_up_) Complete(conclude_);
  };
};

class UnaryCall final : public GrpcCall {
 public:
  UnaryCall(CallHub& hub, int method) : GrpcCall(hub, method), responder_(&context()) {
    hub.service_.RequestAsyncUnary(method, &context(), &payload_, &responder_, &hub.queue_,
                                   &hub.queue_, Await(started_));
  }

  void Perform(const core::Send& send) override {
    if (std::exchange(answered_, true)) return;
    reply_ = send.reply;
    responder_.Finish(hub().encoder_.Encode(0, send.reply, nullptr).value_or(grpc::ByteBuffer()),
                      grpc::Status::OK, Await(finished_));
  }
  void Perform(const core::HangUp& /*hang_up*/) override { CloseLink(); }
  void Abandon(const absl::Status& reason) override { Refuse(reason); }

 private:
  void OnDone() override { CloseLink(); }

  void OnStart() {
    absl::Status opened = Begin();
    if (opened.ok()) opened = OpenLinkByMetadata(/*unary=*/true);
    if (!opened.ok()) return Refuse(opened);
    v1::Request request;
    const auto* op = hub().service_.methods()[static_cast<size_t>(method())].op;
    const absl::Status decoded =
        Decode(payload_, *v1::Request::GetReflection()->MutableMessage(&request, op));
    if (!decoded.ok()) return Refuse(decoded);
    payload_.Clear();
    const absl::Duration left =
        absl::FromChrono(context().deadline()) - absl::Now() - kDeadlineMargin;
    if (left < TimeoutOf(request)) SetTimeout(request, std::max(left, absl::ZeroDuration()));
    Submit(std::move(request));
  }

  grpc::ByteBuffer payload_;
  // The core counts a reply's memory for as long as it is held.
  core::SharedReply reply_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> responder_;
  bool answered_ = false;
  Completion started_ = Then([this](bool ok) {
    if (ok) OnStart();
  });
  Completion finished_ = Then([](bool /*ok*/) {});
};

class SessionCall final : public GrpcCall {
 public:
  SessionCall(CallHub& hub, int method) : GrpcCall(hub, method), stream_(&context()) {
    hub.service_.RequestAsyncBidiStreaming(method, &context(), &stream_, &hub.queue_, &hub.queue_,
                                           Await(started_));
  }

  void Perform(const core::Send& send) override {
    if (closing_) return;
    if (send.reply->has_membership() && std::exchange(applies_, false)) {
      hub().callers_.Admit(caller());
    }
    std::optional<grpc::ByteBuffer> bytes =
        hub().encoder_.Encode(send.request_id, send.reply, signer_ ? &*signer_ : nullptr);
    if (!bytes) return Close();
    unsent_.push_back({*std::move(bytes), send.reply});
    unsent_bytes_ += unsent_.back().bytes.Length();
    Advance();
  }
  void Perform(const core::HangUp& /*hang_up*/) override { Close(); }

 private:
  struct Unsent {
    grpc::ByteBuffer bytes;
    // The core counts a reply's memory for as long as it is held.
    core::SharedReply reply;
  };

  void Close() {
    closing_ = true;
    CloseLink();
    Advance();
    EndReadDelay();
  }

  // A read then fails, which closes the link.
  void OnDone() override { EndReadDelay(); }

  // Starts whichever operations are due.
  void Advance() {
    if (!writing_ && !unsent_.empty()) {
      writing_ = true;
      if (const size_t bytes = unsent_.front().bytes.Length(); WritePacer::Applies(bytes)) {
        hub().pacer_.Add(bytes, *Await(its_turn_));
      } else {
        Write();
      }
    } else if (!writing_ && closing_) {
      writing_ = true;  // For good.
      stream_.Finish(grpc::Status::OK, Await(finished_));
    }
    if (!reading_ && !closing_ && unsent_bytes_ < kUnsentBytesMax &&
        unsent_.size() < kUnsentRepliesMax) {
      reading_ = true;
      stream_.Read(&incoming_, Await(read_));
    }
  }

  void Write() {
    stream_.Write(unsent_.front().bytes, Await(written_));
    EndReadDelay();
  }

  void EndReadDelay() {
    if (read_delay_) hub().read_delays_.End(*read_delay_);
  }

  // Whether the client has so far had each reply before it sent its next request.
  bool TakesTurns(const v1::Request& request) {
    const auto& heard = request.acknowledged();
    takes_turns_ = takes_turns_ && (last_id_ == 0 ||
                                    std::find(heard.begin(), heard.end(), last_id_) != heard.end());
    if (!request.has_hello()) last_id_ = request.id();
    return takes_turns_;
  }

  void OnStart() {
    absl::Status opened = Begin();
    if (opened.ok() && !caller().logs_in) opened = OpenLinkByMetadata(/*unary=*/false);
    if (!opened.ok()) return Refuse(opened);
    if (caller().logs_in) {
      // The core closes it unless a hello comes in time.
      OpenLink(/*unary=*/false, {.applicant = true});
      challenge_ = RandomHex(kNonceDigits);
      context().AddInitialMetadata(kChallengeMetadata, challenge_);
      stream_.SendInitialMetadata(Await(challenged_));
    }
    Advance();
  }

  // Takes the first message after the challenge.
  absl::Status LogIn(v1::Request& request) {
    const std::string challenge = std::exchange(challenge_, "");
    if (incoming_.Length() > kTextBytesMax) return UsageError("the hello is too large");
    MUSTER_RETURN_IF_ERROR(Decode(incoming_, request));
    const v1::HelloRequest& hello = request.hello();
    absl::StatusOr<Access::Admission> admission =
        access().CheckLogin(caller().address.ip, challenge, hello.login(), incoming_);
    if (!admission.ok() && !hello.store_id().empty() &&
        hello.store_id() != hub().engine_.store().options().store_id) {
      return Error(absl::StatusCode::kDataLoss, "the store restarted, and its state is gone")
          .Note("the one that answers now has another token");
    }
    MUSTER_RETURN_IF_ERROR(LogIfRefused(admission.status()));
    signer_ = std::move(admission->signer);
    applies_ = admission->rights.applicant;
    Grant(admission->rights);
    return absl::OkStatus();
  }

  absl::Status TakeIncoming(v1::Request& request) {
    if (!challenge_.empty()) return LogIn(request);
    if (signer_ && !signer_->Verify(incoming_, 0)) {
      return LogIfRefused(Error(absl::StatusCode::kPermissionDenied,
                                "a request was changed on its way to the store")
                              .Hint("check that the address is the store's own"));
    }
    if (applies_ && incoming_.Length() > kApplicationBytesMax) {
      return UsageError("the request is too large for a caller without a token");
    }
    return Decode(incoming_, request);
  }

  void OnRead(bool ok) {
    if (!ok || closing_) return Close();
    v1::Request request;
    if (const absl::Status taken = TakeIncoming(request); !taken.ok()) return Refuse(taken);
    incoming_.Clear();
    // Behind a read, which may wait for long by itself, the client may have more to say.
    const bool may_delay = TakesTurns(request) && !IsReadOnly(request) && hub().read_delays_.pays();
    Submit(std::move(request));
    if (may_delay && !writing_ && !closing_) {
      read_delay_ = hub().read_delays_.Add(*Await(read_on_));
    } else {
      ReadOn();
    }
  }

  void ReadOn() {
    read_delay_.reset();
    reading_ = false;
    Advance();
  }

  void OnWritten(bool ok) {
    writing_ = false;
    unsent_bytes_ -= unsent_.front().bytes.Length();
    unsent_.pop_front();
    if (ok) return Advance();
    unsent_.clear();
    Close();
  }

  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_;
  grpc::ByteBuffer incoming_;
  // The front one is being written.
  std::deque<Unsent> unsent_;
  size_t unsent_bytes_ = 0;
  bool reading_ = false;
  bool writing_ = false;
  bool closing_ = false;
  uint64_t last_id_ = 0;
  bool takes_turns_ = true;
  // While it is set, so is `reading_`.
  std::optional<ReadDelays::Ticket> read_delay_;
  // Set until the hello that answers it has come.
  std::string challenge_;
  std::optional<Signer> signer_;
  // The caller is an applicant, and has had no place yet.
  bool applies_ = false;
  Completion started_ = Then([this](bool ok) {
    if (ok) OnStart();
  });
  Completion challenged_ = Then([](bool /*ok*/) {});
  Completion read_ = Then([this](bool ok) { OnRead(ok); });
  Completion read_on_ = Then([this](bool /*ok*/) { ReadOn(); });
  Completion its_turn_ = Then([this](bool /*ok*/) { Write(); });
  Completion written_ = Then([this](bool ok) { OnWritten(ok); });
  Completion finished_ = Then([](bool /*ok*/) {});
};

CallHub::CallHub(EventLoop& loop, Engine& engine, GrpcCallers callers, RawService& service,
                 grpc::ServerCompletionQueue& queue)
    : engine_(engine),
      callers_(std::move(callers)),
      service_(service),
      queue_(queue),
      pacer_(loop),
      read_delays_(loop),
      encoder_(loop) {}

void CallHub::Start() {
  for (int index = 0; const RawService::Method& method : service_.methods()) {
    for (int i = 0; i < (method.op != nullptr ? kListeningCalls : kListeningSessions); ++i) {
      Listen(index);
    }
    ++index;
  }
}

void CallHub::Stop(std::function<void()> drained) { drained_ = std::move(drained); }

void CallHub::Listen(int method) {
  if (service_.methods()[static_cast<size_t>(method)].op != nullptr) {
    new UnaryCall(*this, method);
  } else {
    new SessionCall(*this, method);
  }
}

}  // namespace muster::net
