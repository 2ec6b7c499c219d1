// TLS on a socket that is already connected.
//
// OpenSSL shakes hands here, and a thread then carries bytes between it and a socket pair that gRPC
// is given. gRPC's own TLS cannot be used instead. It refuses a socket that is already connected
// (see grpc_channel_create_from_fd), so gRPC would have to dial, with the drawbacks that dialer.h
// lists. It would also report an untrusted certificate as UNAVAILABLE, like a store that is down,
// whereas a client must stop at once for the first and keep trying for the second.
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
