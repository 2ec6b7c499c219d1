#include "client/tls_tunnel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "absl/strings/strip.h"
#include "base/error.h"

namespace muster {
namespace {

constexpr size_t kChunkBytes = size_t{64} << 10;
constexpr std::array<unsigned char, 3> kAlpnHttp2 = {2, 'h', '2'};

// Returns the poll() events to wait for before repeating the OpenSSL call that returned `result`,
// or zero if that call failed.
int16_t AwaitedEvents(SSL* ssl, int result) {
  const int error = SSL_get_error(ssl, result);
  if (error == SSL_ERROR_WANT_READ) return POLLIN;
  return error == SSL_ERROR_WANT_WRITE ? POLLOUT : 0;
}

// The bytes that have been read from one side and not yet written to the other.
struct RelayBuffer {
  bool empty() const { return begin == end; }

  std::vector<char> bytes = std::vector<char>(kChunkBytes);
  size_t begin = 0;
  size_t end = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TlsTunnel>> TlsTunnel::Open(const TlsContext& context, Fd socket,
                                                           const std::string& host,
                                                           const Deadline& deadline) {
  std::unique_ptr<TlsTunnel> tunnel(new TlsTunnel);
  tunnel->socket_ = std::move(socket);
  tunnel->ssl_.reset(SSL_new(context.get()), SSL_free);
  if (tunnel->ssl_ == nullptr) return absl::UnavailableError(TakeTlsError());
  MUSTER_RETURN_IF_ERROR(tunnel->Handshake(host, deadline));
  std::array<int, 2> pair{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair.data()) != 0) {
    return absl::UnavailableError(ErrnoText(errno));
  }
  tunnel->relay_fd_ = Fd(pair[0]);
  tunnel->plain_fd_ = Fd(pair[1]);
  tunnel->thread_ = std::thread([raw = tunnel.get()] {
    raw->Relay();
    shutdown(raw->relay_fd_.get(), SHUT_RDWR);
  });
  return tunnel;
}

TlsTunnel::~TlsTunnel() {
  if (!thread_.joinable()) return;
  shutdown(relay_fd_.get(), SHUT_RDWR);
  shutdown(socket_.get(), SHUT_RDWR);
  thread_.join();
}

absl::Status TlsTunnel::Handshake(const std::string& host, const Deadline& deadline) {
  SSL* const ssl = ssl_.get();
  SSL_set_fd(ssl, socket_.get());
  SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
  SSL_set_alpn_protos(ssl, kAlpnHttp2.data(), kAlpnHttp2.size());
  const bool is_address = Ip::Parse(host).has_value();
  const bool name_accepted =
      is_address ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) == 1
                 : SSL_set1_host(ssl, host.c_str()) == 1;
  if (!name_accepted) return absl::PermissionDeniedError("no certificate can be for that name");
  // A proxy in front of the store may route by the server name indication (SNI). RFC 6066 allows
  // only a host name there, without a final dot.
  if (!is_address) {
    std::string name(absl::StripSuffix(host, "."));
    SSL_ctrl(ssl, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, name.data());
  }
  ERR_clear_error();
  for (int result = 0; (result = SSL_connect(ssl)) != 1;) {
    const int16_t awaited = AwaitedEvents(ssl, result);
    if (const auto verify_result = SSL_get_verify_result(ssl); verify_result != X509_V_OK) {
      return absl::PermissionDeniedError(X509_verify_cert_error_string(verify_result));
    }
    if (awaited == 0 || !AwaitReady(socket_.get(), awaited, deadline)) {
      return absl::UnavailableError(TakeTlsError());
    }
  }
  return absl::OkStatus();
}

void TlsTunnel::Relay() {
  SSL* const ssl = ssl_.get();
  RelayBuffer outbound;
  RelayBuffer inbound;
  while (true) {
    std::array<pollfd, 2> waits = {{{socket_.get(), 0, 0}, {relay_fd_.get(), 0, 0}}};
    bool moved = false;
    // Each of these takes the result of a read or write. It advances `position`, or else records
    // what to wait for, and returns false if its side has closed.
    const auto on_tls_result = [&](int result, size_t& position) {
      if (result > 0) {
        position += static_cast<size_t>(result);
        return moved = true;
      }
      const int16_t awaited = AwaitedEvents(ssl, result);
      waits[0].events = static_cast<int16_t>(waits[0].events | awaited);
      return awaited != 0;
    };
    const auto on_plain_result = [&](ssize_t result, size_t& position, int16_t awaited) {
      if (result > 0) {
        position += static_cast<size_t>(result);
        return moved = true;
      }
      waits[1].events = static_cast<int16_t>(waits[1].events | awaited);
      return result < 0 && errno == EAGAIN;
    };
    for (RelayBuffer* buffer : {&outbound, &inbound}) {
      if (buffer->empty()) buffer->begin = buffer->end = 0;
    }
    const bool open =
        (outbound.empty()
             ? on_plain_result(recv(relay_fd_.get(), outbound.bytes.data(), kChunkBytes, 0),
                               outbound.end, POLLIN)
             : on_tls_result(SSL_write(ssl, &outbound.bytes[outbound.begin],
                                       static_cast<int>(outbound.end - outbound.begin)),
                             outbound.begin)) &&
        (inbound.empty()
             ? on_tls_result(SSL_read(ssl, inbound.bytes.data(), kChunkBytes), inbound.end)
             : on_plain_result(send(relay_fd_.get(), &inbound.bytes[inbound.begin],
                                    inbound.end - inbound.begin, 0),
                               inbound.begin, POLLOUT));
    if (!open) return;
    if (moved) continue;
    // gRPC's keepalive bounds this wait: it closes its end if the store falls silent.
    poll(waits.data(), waits.size(), -1);
    for (const pollfd& wait : waits) {
      if (wait.events == 0 && wait.revents != 0) return;
    }
  }
}

}  // namespace muster
