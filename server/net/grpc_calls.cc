#include "server/net/grpc_calls.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/async_unary_call.h>

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "proto/messages.h"
#include "proto/validate.h"

namespace muster::net {
namespace {

// Calls listened for at once, per method. More than that wait inside gRPC.
constexpr int kListeningCalls = 8;
constexpr int kListeningSessions = 64;
// Smaller replies are cheaper to encode again than to share.
constexpr size_t kSharedReplyBytes = 512;
constexpr absl::Duration kEncodingSharing = absl::Seconds(1);
// A client that has left this much unread is not read from until it catches up.
constexpr size_t kUnsentBytesMax = size_t{16} << 20;
constexpr size_t kUnsentRepliesMax = 4096;
// A unary call is answered this long before its gRPC deadline, so that it hears why.
constexpr absl::Duration kDeadlineMargin = absl::Milliseconds(200);

// gRPC writes "ipv4:10.0.0.5:4242" or "ipv6:%5B::1%5D:4242". Anything else gives the wildcard,
// which only an allowance for everyone admits.
Ip ParsePeer(const std::string& peer) {
  std::string text = absl::StrReplaceAll(peer, {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
  text = text.substr(text.find(':') + 1);
  return Ip::Parse(text.substr(0, std::min(text.rfind(':'), text.find('%')))).value_or(Ip());
}

absl::string_view Authorization(const grpc::ServerContext& context) {
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) return "";
  return {header->second.data(), header->second.size()};
}

bool IsEncrypted(const grpc::ServerContext& context, const Access& access) {
  // Asking costs time, and the answer is known.
  if (!access.has_tls()) return false;
  const std::shared_ptr<const grpc::AuthContext> security = context.auth_context();
  if (security == nullptr) return false;
  const auto types = security->FindPropertyValues(GRPC_TRANSPORT_SECURITY_TYPE_PROPERTY_NAME);
  return !types.empty() && types[0] == GRPC_SSL_TRANSPORT_SECURITY_TYPE;
}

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

  // For a call that has just come in. On failure it has no link.
  absl::Status OpenLink(bool unary) {
    // gRPC delivers this tag only for a call that starts.
    if (!over_) Await(done_);
    started_up_ = true;
    if (hub_.drained_) return Error(absl::StatusCode::kUnavailable, "the store is shutting down");
    hub_.Listen(method_);
    connection_ = context_.peer();
    peer_ = ParsePeer(connection_);
    if (absl::Status admitted = hub_.access_.CheckGrpc(peer_, IsEncrypted(context_, hub_.access_),
                                                       Authorization(context_));
        !admitted.ok()) {
      hub_.on_stranger_(peer_, admitted);
      return admitted;
    }
    uint64_t& calls = hub_.calls_by_connection_[connection_];
    if (const uint64_t limit = hub_.engine_.store().options().limits.waits; calls >= limit) {
      return core::TooManyWaits(limit);
    }
    ++calls;
    unary_ = unary;
    CountSession(1);
    link_ = hub_.engine_.Register(*this);
    hub_.engine_.Submit(core::Opened{link_, peer_, unary});
    return absl::OkStatus();
  }
  void CloseLink() {
    if (link_ == 0) return;
    if (--hub_.calls_by_connection_[connection_] == 0) hub_.calls_by_connection_.erase(connection_);
    CountSession(-1);
    hub_.engine_.Close(std::exchange(link_, 0));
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
  int method() const { return method_; }
  grpc::ServerContext& context() { return context_; }

 private:
  void CountSession(int change) {
    if (unary_) return;
    hub_.access_.CountSession(peer_, change);
    hub_.read_delays_.CountSession(change);
  }

  CallHub& hub_;
  const int method_;
  grpc::ServerContext context_;
  std::string connection_;
  Ip peer_;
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
    responder_.Finish(hub().Encode(0, send.reply), grpc::Status::OK, Await(finished_));
  }
  void Perform(const core::HangUp& /*hang_up*/) override { CloseLink(); }
  void Abandon(const absl::Status& reason) override { Refuse(reason); }

 private:
  void OnDone() override { CloseLink(); }

  void OnStart() {
    if (const absl::Status opened = OpenLink(true); !opened.ok()) return Refuse(opened);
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
    unsent_.push_back({hub().Encode(send.request_id, send.reply), send.reply});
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

  void OnRead(bool ok) {
    if (!ok || closing_) return Close();
    v1::Request request;
    if (const absl::Status decoded = Decode(incoming_, request); !decoded.ok()) {
      return Refuse(decoded);
    }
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
  Completion started_ = Then([this](bool ok) {
    if (!ok) return;
    if (const absl::Status opened = OpenLink(false); !opened.ok()) return Refuse(opened);
    Advance();
  });
  Completion read_ = Then([this](bool ok) { OnRead(ok); });
  Completion read_on_ = Then([this](bool /*ok*/) { ReadOn(); });
  Completion its_turn_ = Then([this](bool /*ok*/) { Write(); });
  Completion written_ = Then([this](bool ok) { OnWritten(ok); });
  Completion finished_ = Then([](bool /*ok*/) {});
};

CallHub::CallHub(EventLoop& loop, Engine& engine, Access& access, RawService& service,
                 grpc::ServerCompletionQueue& queue, OnStranger on_stranger)
    : engine_(engine),
      access_(access),
      on_stranger_(std::move(on_stranger)),
      service_(service),
      queue_(queue),
      pacer_(loop),
      read_delays_(loop),
      drop_encoding_(loop, [this] {
        encoded_reply_.reset();
        encoding_ = {};
      }) {}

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

grpc::ByteBuffer CallHub::Encode(uint64_t request_id, const core::SharedReply& reply) {
  // Two encoded messages in a row decode as their merger, so the id can go in front by itself.
  v1::Reply header;
  header.set_id(request_id);
  std::string bytes = header.SerializeAsString();
  if (reply != encoded_reply_) {
    const size_t size = reply->ByteSizeLong();
    if (size < kSharedReplyBytes) {
      std::ignore = reply->AppendToString(&bytes);
      const grpc::Slice whole(bytes);
      return {&whole, 1};
    }
    grpc_slice body = grpc_slice_malloc(size);
    std::ignore = reply->SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(body));
    encoding_ = grpc::Slice(body, grpc::Slice::STEAL_REF);
    encoded_reply_ = reply;
    drop_encoding_.Set(kEncodingSharing);
  }
  const std::array<grpc::Slice, 2> slices = {grpc::Slice(bytes), encoding_};
  return {slices.data(), slices.size()};
}

}  // namespace muster::net
