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

namespace muster {

// Why the store is out of reach.
struct Obstacle {
  // The end of a headline, such as "connection refused".
  std::string what;
  std::string note;
  std::string hint;
  // Set while a step is merely under way: the obstacle is real only if the step never finishes.
  bool tentative = false;
};

class Dialer {
 public:
  // `report` hears of each obstacle. `cancelled` is asked while waiting.
  Dialer(Endpoint endpoint, std::function<void(Obstacle)> report, std::function<bool()> cancelled);

  // Looks the name up afresh and tries each of its addresses once. Invalid on failure.
  Fd Dial();
  // Call when the socket from Dial() got no hello, to find out what does listen there.
  void ExplainSilence();

 private:
  const Endpoint endpoint_;
  const std::function<void(Obstacle)> report_;
  const std::function<bool()> cancelled_;
  Ip last_ip_;
};

}  // namespace muster
