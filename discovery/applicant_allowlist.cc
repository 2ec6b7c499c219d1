#include "discovery/applicant_allowlist.h"

#include <algorithm>
#include <chrono>

#include "base/network_interfaces.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster::discovery {
namespace {

constexpr std::chrono::seconds kFirstLookUpWait(1);
constexpr std::chrono::seconds kLookUpInterval(1);
constexpr absl::Duration kLookUpTimeout = absl::Seconds(5);

}  // namespace

// If the user gave --allow, its ranges replace the private ones. The server checks those itself.
ApplicantAllowlist::ApplicantAllowlist(const RendezvousConfig& config)
    : names_(config.scheduled_hosts), admits_private_(names_.empty() && config.allow.empty()) {
  if (admits_private_ && !config.endpoint.host.empty()) {
    const std::vector<Ip> named =
        Resolve(config.endpoint.host, {Now() + kLookUpTimeout}).value_or(std::vector<Ip>());
    for (const Interface& interface : AllInterfaces()) {
      if (std::ranges::find(named, interface.ip) != named.end()) subnets_.push_back(interface.link);
    }
  }
  // Another launcher may run on this host.
  addresses_.insert(Ip::Loopback());
  for (const Interface& interface : AllInterfaces()) addresses_.insert(interface.ip);
  if (names_.empty()) return;
  thread_ = std::jthread([this](const std::stop_token& stop) { LookUp(stop); });
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kFirstLookUpWait, [this] { return looked_up_; });
}

bool ApplicantAllowlist::Contains(const Ip& ip) {
  if ((admits_private_ && IsPrivate(ip)) || AnyContains(subnets_, ip)) return true;
  const std::lock_guard lock(mutex_);
  if (addresses_.contains(ip)) return true;
  lookup_needed_ = true;
  changed_.notify_all();
  return false;
}

void ApplicantAllowlist::LookUp(const std::stop_token& stop) {
  const auto stopped = [&stop] { return stop.stop_requested(); };
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return lookup_needed_; }) && !stopped()) {
    lookup_needed_ = false;
    for (const std::string& name : names_) {
      if (stopped()) return;
      lock.unlock();
      const auto ips = Resolve(name, {Now() + kLookUpTimeout, stopped});
      lock.lock();
      if (ips.ok()) addresses_.insert(ips->begin(), ips->end());
    }
    looked_up_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, stop, kLookUpInterval, stopped);
  }
}

}  // namespace muster::discovery
