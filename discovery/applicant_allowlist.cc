#include "discovery/applicant_allowlist.h"

#include <algorithm>
#include <chrono>
#include <iterator>

#include "base/host_identity.h"
#include "base/network_interfaces.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster::discovery {
namespace {

constexpr std::chrono::seconds kFirstLookUpWait(1);
constexpr std::chrono::seconds kLookUpInterval(1);
constexpr absl::Duration kLookUpTimeout = absl::Seconds(5);

// Returns the subnets of the links on which `name`, which names the store's host, has an address.
std::vector<Subnet> LinksOfName(const std::string& name, const Deadline& deadline) {
  const std::vector<Ip> named = Resolve(name, deadline).value_or(std::vector<Ip>());
  // On Debian a host's own name resolves to 127.0.1.1, which hides the address that other hosts
  // know it by. That is taken to be a public one only if no private one is as likely.
  const bool is_hidden = !named.empty() && std::ranges::all_of(named, &Ip::is_loopback) &&
                         !Ip::Parse(name) && !NamesAgree(name, "localhost");
  std::vector<Interface> interfaces = Interfaces();
  if (is_hidden) std::erase_if(interfaces, [](const auto& i) { return IsContainerBridge(i.name); });
  std::vector<Subnet> subnets;
  for (const Interface& interface : is_hidden ? interfaces : AllInterfaces()) {
    const auto is_as_likely = [&interface](const Interface& other) {
      return IsPrivate(other.ip) &&
             (other.name != interface.name || other.ip.is_v4() == interface.ip.is_v4());
    };
    if (is_hidden ? std::ranges::none_of(interfaces, is_as_likely)
                  : std::ranges::count(named, interface.ip) > 0) {
      std::ranges::copy(SubnetsOnLink(interface), std::back_inserter(subnets));
    }
  }
  return subnets;
}

}  // namespace

// If the user gave --allow, its ranges replace the private ones. The server checks those itself.
ApplicantAllowlist::ApplicantAllowlist(const RendezvousConfig& config)
    : names_(config.scheduled_hosts), admits_private_(names_.empty() && config.allow.empty()) {
  if (admits_private_) {
    store_name_ = config.endpoint.host;
    names_ = config.probable_hosts;
  }
  // Another launcher may run on this host.
  addresses_.insert(Ip::Loopback());
  for (const Interface& interface : AllInterfaces()) addresses_.insert(interface.ip);
  if (names_.empty() && store_name_.empty()) return;
  thread_ = std::jthread([this](const std::stop_token& stop) { LookUp(stop); });
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kFirstLookUpWait, [this] { return looked_up_; });
}

bool ApplicantAllowlist::Contains(const Ip& ip) {
  if (admits_private_ && IsPrivate(ip)) return true;
  const std::lock_guard lock(mutex_);
  if (addresses_.contains(ip) || AnyContains(subnets_, ip)) return true;
  lookup_needed_ = true;
  changed_.notify_all();
  return false;
}

void ApplicantAllowlist::LookUp(const std::stop_token& stop) {
  const auto stopped = [&stop] { return stop.stop_requested(); };
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return lookup_needed_; }) && !stopped()) {
    lookup_needed_ = false;
    if (!store_name_.empty()) {
      lock.unlock();
      std::vector<Subnet> links = LinksOfName(store_name_, {Now() + kLookUpTimeout, stopped});
      lock.lock();
      if (!links.empty()) subnets_ = std::move(links);
    }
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
