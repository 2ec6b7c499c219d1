// One gRPC session stream over a socket that is already connected.
//
// One thread calls Next() until it returns nothing; any thread may Write() or Cancel() meanwhile.
#pragma once

#include <memory>
#include <optional>

#include "absl/time/time.h"
#include "base/fd.h"
#include "muster/v1/store.pb.h"

namespace muster {

class Stream {
 public:
  // `token` may be empty. The stream ends by itself well before it has been silent for the limit.
  static std::unique_ptr<Stream> Open(Fd socket, const std::string& token,
                                      absl::Duration silence_limit);
  // Cancels the stream, if it is not over.
  virtual ~Stream() = default;

  // Queues `request`, and never blocks.
  virtual void Write(const v1::Request& request) = 0;
  // The next reply. Nothing if the stream is over or `deadline` passes.
  virtual std::optional<v1::Reply> Next(absl::Time deadline) = 0;
  virtual void Cancel() = 0;
};

}  // namespace muster
