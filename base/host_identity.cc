#include "base/host_identity.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/environment_variables.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/network_interfaces.h"
#include "base/this_host.h"
#include "base/time.h"

namespace muster {
namespace {

constexpr const char* kNodeNameVariable = "MUSTER_NODE_NAME";
constexpr absl::Duration kEntrySearchTime = absl::Seconds(10);
// A host that has found its name in the list looks for a better entry only briefly, and only in a
// short list, since every host may be looking up every name.
constexpr absl::Duration kEntryCheckTime = absl::Seconds(2);
constexpr size_t kEntriesCheckedMax = 64;

// Returns the entries that have this host's name: whole, or failing that, up to the domain.
std::vector<std::string> EntriesWithOwnName(const std::vector<std::string>& hosts) {
  const std::string name = HostName();
  std::vector<std::string> entries;
  for (const std::string& host : hosts) {
    if (absl::EqualsIgnoreCase(host, name)) return {host};
    if (absl::EqualsIgnoreCase(ShortHostName(host), ShortHostName(name))) entries.push_back(host);
  }
  return entries;
}

// Returns the entry that names this host, leaving aside entries that are its addresses.
std::optional<std::string> FindEntryByName(const std::vector<std::string>& hosts) {
  const auto given = std::ranges::find_if(hosts, [name = GivenNodeName()](const auto& host) {
    return absl::EqualsIgnoreCase(host, name);
  });
  const std::vector<std::string> alike = EntriesWithOwnName(hosts);
  // mpirun can pass one node's SLURMD_NODENAME on to all, so that alone is not enough.
  if (given != hosts.end() && (Env(kNodeNameVariable) || std::ranges::count(alike, *given) > 0))
    return *given;

  std::optional<std::string> likely;
  const Deadline soon = {Now() + kEntryCheckTime};
  for (const std::string& host : alike) {
    const NameLeads leads = WhereNameLeads(host, soon);
    if (leads == NameLeads::kHere) return host;
    if (leads != NameLeads::kElsewhere && (alike.size() == 1 || leads == NameLeads::kToLoopback))
      likely = host;
  }
  if (!likely && given != hosts.end()) likely = *given;
  if (likely && hosts.size() > kEntriesCheckedMax) return likely;

  const Deadline deadline = likely ? soon : Deadline{Now() + kEntrySearchTime};
  for (const std::string& host : hosts) {
    if (deadline.Passed()) break;
    if (Ip::Parse(host) && !Ip::Parse(host)->is_loopback()) continue;
    const NameLeads leads = WhereNameLeads(host, deadline);
    if (leads == NameLeads::kHere) return host;
    // Every node could claim `localhost`, so a loopback entry is the last choice.
    if (leads == NameLeads::kToLoopback && !likely) likely = host;
  }
  return likely;
}

}  // namespace

NameLeads WhereNameLeads(const std::string& name, const Deadline& deadline) {
  const absl::StatusOr<std::vector<Ip>> ips = Resolve(name, deadline);
  if (!ips.ok()) return NameLeads::kNowhere;
  const auto is_loopback = [](const Ip& ip) { return ip.is_loopback() || ip.is_wildcard(); };
  if (std::ranges::any_of(*ips, [&](const Ip& ip) { return !is_loopback(ip) && IsOwnAddress(ip); }))
    return NameLeads::kHere;
  if (std::ranges::any_of(*ips, is_loopback)) return NameLeads::kToLoopback;
  const auto is_public_v4 = [](const Ip& ip) { return ip.is_v4() && !IsPrivate(ip); };
  return is_public_v4(ips->front()) &&
                 std::ranges::none_of(Interfaces(), is_public_v4, &Interface::ip)
             ? NameLeads::kOutside
             : NameLeads::kElsewhere;
}

bool NamesAgree(absl::string_view a, absl::string_view b) {
  a = absl::StripSuffix(a, ".");
  b = absl::StripSuffix(b, ".");
  if (a.size() > b.size()) std::swap(a, b);
  return absl::EqualsIgnoreCase(a, b) ||
         (!Ip::Parse(b) && absl::StartsWithIgnoreCase(b, a) && b[a.size()] == '.');
}

std::string GivenNodeName() {
  return Printable(Env(kNodeNameVariable).value_or(Env("SLURMD_NODENAME").value_or("")));
}

std::vector<std::string> FindOwnEntries(const std::vector<std::string>& hosts) {
  std::set<Ip> own;
  for (const Interface& interface : Interfaces()) own.insert(interface.ip);
  std::vector<std::string> entries;
  for (const std::string& host : hosts) {
    if (own.contains(Ip::Parse(host).value_or(Ip()))) entries.push_back(host);
  }
  // A host that is listed by its address may be listed by its name too.
  if (!entries.empty() && EntriesWithOwnName(hosts).empty()) return entries;
  if (const std::optional<std::string> entry = FindEntryByName(hosts)) entries.push_back(*entry);
  return entries;
}

}  // namespace muster
