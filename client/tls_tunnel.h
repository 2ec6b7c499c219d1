// Runs TLS on a socket that is already connected, and gives gRPC a plaintext socket in its place.
//
// OpenSSL does the handshake, and a thread then relays bytes between OpenSSL and a socket pair
// whose other end gRPC uses. gRPC's own TLS cannot be used instead. It refuses a socket that is
// already connected (see grpc_channel_create_from_fd), so gRPC would have to dial, with the
// drawbacks that dialer.h lists. It would also report an untrusted certificate as UNAVAILABLE, like
// a store that is down, whereas a client must stop at once for the first and keep trying for the
// second.
//
// A Connection owns the tunnel, and only the Session's thread calls it. The tunnel owns the relay
// thread.
#pragma once

#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "base/socket.h"
#include "base/tls.h"

struct ssl_st;

namespace muster {

class TlsTunnel {
 public:
  // Does the handshake and starts the relay thread. Fails as kPermissionDenied, with the reason, if
  // the peer's certificate is not valid for `host`, and as kUnavailable for any other cause.
  // SIGPIPE must be blocked on the calling thread.
  static absl::StatusOr<std::unique_ptr<TlsTunnel>> Open(const TlsContext& context, Fd socket,
                                                         const std::string& host,
                                                         const Deadline& deadline);
  // Shuts the connection down, and joins the relay thread.
  ~TlsTunnel();

  // Returns the socket on which the caller reads and writes plaintext. Call it only once.
  Fd TakePlainFd() { return std::move(plain_fd_); }

 private:
  TlsTunnel() = default;

  absl::Status Handshake(const std::string& host, const Deadline& deadline);
  // Copies bytes in both directions until either side closes. It runs on `thread_`.
  void Relay();

  // The TCP connection to the store.
  Fd socket_;
  std::shared_ptr<ssl_st> ssl_;
  // The two ends of the socket pair: the relay thread's and the caller's.
  Fd relay_fd_;
  Fd plain_fd_;
  std::thread thread_;
};

}  // namespace muster
