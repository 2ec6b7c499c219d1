// Decides which hosts may be applicants at a store that a node hosts, that is, which may ask to
// join without a token.
//
// This host always may. If the scheduler names the job's hosts, those may too. Otherwise, and
// unless --allow is given, the private address ranges may, and so may the link of the store's
// address and the hosts that a scheduler's names suggest.
//
// The StoreLocator owns the list. Any thread may call Contains().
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

class ApplicantAllowlist {
 public:
  // Starts looking up the hosts' names, and waits up to a second for the result.
  explicit ApplicantAllowlist(const RendezvousConfig& config);

  // Returns whether `ip` is on the list, and never blocks. A pod's name may resolve late or change
  // its address, so after a miss the names are looked up again, and a later call may succeed.
  bool Contains(const Ip& ip);

 private:
  void LookUp(const std::stop_token& stop);

  // These do not change once the thread has started.
  std::vector<std::string> names_;
  const bool admits_private_;
  // The store's host as the user named it, if its link is on the list.
  std::string store_name_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  // Guarded by mutex_.
  std::set<Ip> addresses_;
  std::vector<Subnet> subnets_;
  bool lookup_needed_ = true;
  bool looked_up_ = false;

  std::jthread thread_;
};

}  // namespace muster::discovery
