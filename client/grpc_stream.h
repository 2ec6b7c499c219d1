// One call of the streaming RPC Store.Session, over a socket that is already connected. It signs
// requests and verifies replies, and keeps gRPC's types out of the rest of the client.
//
// A Session's thread owns the Stream. It calls AwaitChallenge(), and then Next() until that returns
// nullopt. Any thread may call Write() or Cancel() meanwhile.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/fd.h"
#include "muster/v1/store.pb.h"
#include "proto/signer.h"

namespace muster {

class Stream {
 public:
  // Starts the call on `socket`. If the store stops answering keepalive pings, the stream ends well
  // before `silence_limit` has passed. `authority` is the store's "host:port", by which a proxy may
  // route the call.
  static std::unique_ptr<Stream> Open(Fd socket, const std::string& authority,
                                      absl::Duration silence_limit);
  // Cancels the stream, unless it has already ended.
  virtual ~Stream() = default;

  // Waits for the call's initial metadata, and returns the login challenge in it. Returns "" if the
  // metadata holds no challenge, and nullopt if none arrives by `deadline`.
  virtual std::optional<std::string> AwaitChallenge(absl::Time deadline) = 0;
  // Signs all later requests, and ends the stream at a reply whose signature is wrong. If the first
  // reply has no signature at all, signing stops and is_signed() becomes false.
  virtual void SignWith(Signer signer) = 0;
  virtual bool is_signed() const = 0;

  // Queues `request`, and never blocks.
  virtual void Write(const v1::Request& request) = 0;
  // Waits for the next reply. Returns nullopt if the stream has ended or `deadline` passes.
  virtual std::optional<v1::Reply> Next(absl::Time deadline) = 0;
  // Returns whether the last Next() failed for another reason than its deadline.
  virtual bool has_ended() const = 0;
  // Ends the call, and returns the message of the gRPC status with which the peer had ended it, if
  // it had. Only the owner may call it, and may not read afterwards.
  virtual std::string Finish() = 0;
  // Ends the stream, which makes a waiting Next() return.
  virtual void Cancel() = 0;
};

}  // namespace muster
