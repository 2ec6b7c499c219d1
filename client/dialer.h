// Opens the socket to a store, and says in which way that fails.
//
// gRPC would dial for us, but it obeys proxy variables, caches names, backs off for minutes, and
// reports every failure alike.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/address.h"
#include "base/fd.h"
#include "base/identify.h"
#include "client/tunnel.h"

namespace muster {

// Why the store is out of reach.
struct Obstacle {
  // The end of a headline, such as "connection refused".
  std::string what;
  std::string note;
  std::string hint;
  // Set while a step is merely under way: the obstacle is real only if the step never finishes.
  bool tentative = false;
  // Anything else means that trying again will not help.
  absl::StatusCode code = absl::StatusCode::kUnavailable;
  // The errno value with which connecting failed, or zero if that was not the obstacle.
  int connect_error = 0;
};

// A connection on which gRPC can start.
struct Line {
  Fd socket;
  // This host's address on it.
  Ip local;
  // Null without TLS. It must outlive the use of `socket`.
  std::unique_ptr<Tunnel> tunnel = nullptr;
};

class Dialer {
 public:
  // `tls` may be null. `report` hears of each obstacle. `cancelled` is asked while waiting.
  Dialer(Endpoint endpoint, TlsContext tls, std::function<void(Obstacle)> report,
         std::function<bool()> cancelled);

  // Looks the name up afresh and tries each of its addresses once.
  std::optional<Line> Dial();
  // Call when the socket from Dial() got no hello, to find out what does listen there.
  void ExplainSilence();

 private:
  std::optional<Line> Secure(Fd socket);
  Obstacle ExplainStore(const Identity& store);

  const Endpoint endpoint_;
  const TlsContext tls_;
  const std::function<void(Obstacle)> report_;
  const std::function<bool()> cancelled_;
  Ip last_ip_;
  int silences_ = 0;
};

}  // namespace muster
