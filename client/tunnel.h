// TLS on a socket that is already connected.
//
// gRPC takes such a socket only in the clear. So OpenSSL shakes hands here, which also says exactly
// why that failed, and a thread then carries bytes between it and a socket pair that gRPC is given.
#pragma once

#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "base/socket.h"
#include "base/tls.h"

struct ssl_st;

namespace muster {

class Tunnel {
 public:
  // Fails as kPermissionDenied, with the reason, if the other side's certificate is not good for
  // `host`; otherwise as kUnavailable. SIGPIPE must be blocked on the calling thread.
  static absl::StatusOr<std::unique_ptr<Tunnel>> Open(const TlsContext& context, Fd socket,
                                                      const std::string& host,
                                                      const Deadline& deadline);
  ~Tunnel();

  // The end at which bytes are in the clear. Call it once.
  Fd TakeMouth() { return std::move(mouth_); }

 private:
  Tunnel() = default;

  absl::Status ShakeHands(const std::string& host, const Deadline& deadline);
  void Carry();

  Fd socket_;
  std::shared_ptr<ssl_st> ssl_;
  Fd inner_;
  Fd mouth_;
  std::thread thread_;
};

}  // namespace muster
