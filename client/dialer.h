// Opens a connection to a store, and diagnoses why that fails.
//
// gRPC could dial for us, but it obeys proxy variables, caches names, backs off for minutes, and
// reports every failure in the same way.
//
// A Session's thread owns the Dialer, and is the only one that calls it.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/address.h"
#include "base/fd.h"
#include "base/identify_listener.h"
#include "client/tls_tunnel.h"

namespace muster {

// Why the store cannot be reached.
struct DialError {
  // The end of the error's headline, such as "connection refused".
  std::string summary;
  std::string note;
  std::string hint;
  // Set if the step, such as a name lookup, is still under way. This is then the error to show if
  // the caller's deadline passes before the step finishes.
  bool tentative = false;
  // Any code other than kUnavailable means that trying again will not help.
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  // The errno value with which connecting failed, or zero if another step failed.
  int connect_error = 0;
};

// Returns the error for a store that has gone silent behind a proxy.
DialError SilentBehindProxyError();

// An open connection to the store's address, on which gRPC can start.
struct Connection {
  // The TCP socket, or with TLS, the plaintext end of `tunnel`.
  Fd socket;
  // This host's end of the TCP connection.
  SocketAddress local;
  // Null without TLS. It must outlive the use of `socket`.
  std::unique_ptr<TlsTunnel> tunnel = nullptr;
};

class Dialer {
 public:
  // `tls` is null for a connection without TLS. `report` is called with each error, including
  // tentative ones. `cancelled` is polled during every wait, and ends it by returning true.
  Dialer(Endpoint endpoint, TlsContext tls, std::function<void(DialError)> report,
         std::function<bool()> cancelled);

  // Resolves the store's name again and tries each of its addresses once. Returns the first
  // connection that opens, or nullopt if none does or the TLS handshake fails.
  std::optional<Connection> Dial();
  // Finds out what listens at the address that was last connected to, and reports that as an error.
  // Call it when a connection from Dial() brought no hello from a store. `grpc_message` is what
  // Stream::Finish() returned. `was_proxied` says that the store was last reached through a proxy.
  void DiagnoseMissingHello(const std::string& grpc_message = "", bool was_proxied = false);

 private:
  // Does the TLS handshake on `socket`, if TLS is on.
  std::optional<Connection> FinishConnection(Fd socket);
  // Returns the likely reason why `store`, which is a muster store, did not answer this client.
  DialError DiagnoseStore(const Identity& store);

  const Endpoint endpoint_;
  const TlsContext tls_;
  const std::function<void(DialError)> report_;
  const std::function<bool()> cancelled_;
  Ip last_ip_;
  int mutual_tls_failures_ = 0;
};

}  // namespace muster
