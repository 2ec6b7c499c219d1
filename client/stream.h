// One gRPC session stream over a socket that is already connected.
//
// One thread calls AwaitChallenge(), and then Next() until it returns nothing; any thread may
// Write() or Cancel() meanwhile.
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
  // The stream ends by itself well before it has been silent for the limit.
  static std::unique_ptr<Stream> Open(Fd socket, absl::Duration silence_limit);
  // Cancels the stream, if it is not over.
  virtual ~Stream() = default;

  // Returns the store's challenge. It is empty if the other side's first words held none, and
  // nullopt if it said nothing.
  virtual std::optional<std::string> AwaitChallenge(absl::Time deadline) = 0;
  // From now on requests are signed, and a reply with a wrong signature ends the stream. If the
  // first reply is not signed, signing stops.
  virtual void SignWith(Signer signer) = 0;
  virtual bool is_signed() const = 0;

  // Queues `request`, and never blocks.
  virtual void Write(const v1::Request& request) = 0;
  // The next reply. Nothing if the stream is over or `deadline` passes.
  virtual std::optional<v1::Reply> Next(absl::Time deadline) = 0;
  virtual void Cancel() = 0;
};

}  // namespace muster
