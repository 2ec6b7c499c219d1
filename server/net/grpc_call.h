// The base class of unary calls and sessions. It checks the caller's access, opens and closes the
// call's link to the core, and manages the call's lifetime.
//
// A call owns itself: it counts the gRPC operations that it has started, and deletes itself when
// the last one has completed. Only the event loop's callbacks may call it.
#pragma once

#include <grpcpp/grpcpp.h>

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "server/net/grpc_call_dispatcher.h"
#include "server/net/grpc_caller.h"
#include "server/net/grpc_completion.h"
#include "server/runtime/engine.h"

namespace muster::net {

// Parses `bytes` into `message`. Fails if they are too large or are not a valid message.
absl::Status DecodeRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

class GrpcCall : public runtime::Link {
 public:
  // `method` is an index into RawService::methods().
  GrpcCall(CallDispatcher& dispatcher, int method);
  ~GrpcCall() override;

 protected:
  // Returns a completion that runs `handler`, and then deletes the call if no other operation is
  // pending.
  template <typename Handler>
  Completion Then(Handler handler) {
    return [this, handler](bool ok) {
      handler(ok);
      if (--operations_ == 0) delete this;
    };
  }
  // Counts an operation that is about to start, and returns the tag to give gRPC for it.
  Completion* Await(Completion& completion) {
    ++operations_;
    return &completion;
  }

  // Called when the call has finished or its client has gone.
  virtual void OnDone() = 0;

  // Takes the first steps for a call that has just arrived, and creates the object that waits for
  // the next one. Fails if the store is shutting down, if TLS is required and absent, or if the
  // connection has too many calls.
  absl::Status Begin();
  // Checks the token or address of a caller that does not log in, and opens its link. On failure
  // the call has no link.
  absl::Status OpenLinkByMetadata(bool unary);
  void OpenLink(bool unary, const core::Rights& rights);
  // Gives `rights` to a session that has now logged in. Its link was opened before the login.
  void Grant(const core::Rights& rights);
  void CloseLink();
  absl::Status LogIfRefused(absl::Status admitted) const;
  void Submit(v1::Request request) {
    dispatcher_.engine_.Submit(core::Received{link_, std::move(request)});
  }
  bool IsBackedUp() const { return dispatcher_.engine_.IsBackedUp(link_); }
  // Replies with `error`, and ends the call.
  void Refuse(const absl::Status& error);

  CallDispatcher& dispatcher() { return dispatcher_; }
  AccessControl& access() const { return dispatcher_.callers_.access(); }
  const GrpcCaller& caller() const { return caller_; }
  int method() const { return method_; }
  grpc::ServerContext& context() { return context_; }

 private:
  void CountSession(int change);

  CallDispatcher& dispatcher_;
  const int method_;
  grpc::ServerContext context_;
  GrpcCaller caller_;
  std::string origin_;
  // Whether this call counts in the dispatcher's `calls_by_connection_`.
  bool counted_ = false;
  bool unary_ = false;
  // Zero while the call has no link.
  core::LinkId link_ = 0;
  int operations_ = 0;
  bool has_begun_ = false;
  bool is_done_ = false;
  Completion handle_done_ = Then([this](bool /*ok*/) { OnDone(); });
  // If a call is cancelled at once, gRPC can report that it is done before reporting its start.
  Completion done_ = [this](bool /*ok*/) {
    is_done_ = true;
    if (has_begun_) Complete(handle_done_);
  };
};

}  // namespace muster::net
