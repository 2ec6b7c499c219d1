// Who may ask to join at a store that a node hosts, without a token.
//
// Those are the scheduler's hosts if it names them, and otherwise the private ranges and the link
// of the address that the user gave. Thread-safe.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/address.h"
#include "discovery/rendezvous_config.h"

namespace muster::discovery {

class NearbyHosts {
 public:
  // Waits a moment for the hosts' names to be looked up.
  explicit NearbyHosts(const RendezvousConfig& config);

  // Never blocks. A pod's name may resolve late or change its address, so after a miss the names
  // are looked up again, and a later call may succeed.
  bool Contains(const Ip& ip);

 private:
  void LookUp(const std::stop_token& stop);

  const std::vector<std::string> names_;
  const bool admits_private_;
  std::vector<Subnet> links_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  // Guarded by mutex_.
  std::set<Ip> addresses_;
  bool wanted_ = true;
  bool looked_up_ = false;

  std::jthread thread_;
};

}  // namespace muster::discovery
