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
#include <vector>

#include "absl/time/time.h"
#include "base/address.h"
#include "base/fd.h"
#include "base/identify_listener.h"
#include "client/dial_error.h"
#include "client/store_search.h"
#include "client/tls_tunnel.h"

namespace muster {

// Returns the error for a store that has gone silent behind a proxy.
DialError SilentBehindProxyError();

// An open connection to the store's address, on which gRPC can start.
struct Connection {
  // The TCP socket, or with TLS, the plaintext end of `tunnel`.
  Fd socket;
  // The store as the user listed it, and the same with its IP address if its name has several.
  Endpoint listed;
  Endpoint reached;
  // This host's end of the TCP connection.
  SocketAddress local;
  // Null without TLS. It must outlive the use of `socket`.
  std::unique_ptr<TlsTunnel> tunnel = nullptr;
};

class Dialer {
 public:
  // `tls` is null for a connection without TLS. `report` is called with each error, including
  // tentative ones. `cancelled` is polled during every wait, and ends it by returning true.
  // `accepts_standby` is as in HelloRequest.
  Dialer(std::vector<Endpoint> stores, bool accepts_standby, TlsContext tls,
         std::function<void(DialError)> report, std::function<bool()> cancelled);

  // Resolves the stores' names again, and connects to the active store, or else to the first
  // address that accepts. Returns nullopt if there is none, or the TLS handshake fails.
  std::optional<Connection> Dial();
  // Looks briefly for an active store whose term is not `term`.
  bool FindsSuccessor(uint64_t term);
  // Call this when a connection has brought no hello, so that Dial() prefers another address.
  void PassOver() { ++turn_; }
  // Finds out what listens at the address that was last connected to, and reports that as an error.
  // Call it when a connection from Dial() brought no hello from a store. `grpc_message` is what
  // Stream::Finish() returned. `was_proxied` says that the store was last reached through a proxy.
  void DiagnoseMissingHello(const std::string& grpc_message = "", bool was_proxied = false);

 private:
  // Returns every address of every store, and adds those that have none to `unresolved`.
  std::vector<StoreTarget> ResolveAll(absl::Duration timeout, std::vector<Endpoint>& unresolved);
  // Returns the target to connect to, or reports why there is none.
  std::optional<StoreTarget> Search(std::vector<StoreTarget> targets,
                                    const std::vector<Endpoint>& unresolved);
  std::optional<Connection> ConnectToFirst(const std::vector<StoreTarget>& targets,
                                           bool is_one_of_many);
  // Does the TLS handshake on `socket`, if TLS is on.
  std::optional<Connection> FinishConnection(Fd socket, const Endpoint& reached);
  // Returns the likely reason why `store`, which is a muster store, did not answer this client.
  DialError DiagnoseStore(const Identity& store);

  const std::vector<Endpoint> stores_;
  const bool accepts_standby_;
  const TlsContext tls_;
  const std::function<void(DialError)> report_;
  const std::function<bool()> cancelled_;
  // Where the last connection led.
  Endpoint endpoint_;
  Ip last_ip_;
  bool is_replicated_ = false;
  size_t turn_ = 0;
  int mutual_tls_failures_ = 0;
};

}  // namespace muster
