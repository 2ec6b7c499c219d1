#include "server/core/rendezvous/host_names.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/host_identity.h"
#include "base/host_list.h"
#include "base/host_ranges.h"
#include "base/limits.h"
#include "base/message_text.h"

namespace muster::core {
namespace {

// Every node gets the warning, so it must not grow with the number of nodes.
constexpr size_t kUnlistedShownMax = 32;

std::string KeyOfEntry(const std::string& entry) {
  const std::optional<Ip> ip = Ip::Parse(entry);
  return ip ? ip->ToString() : absl::AsciiStrToLower(entry);
}

std::string FoldFirstHosts(std::vector<std::string> hosts) {
  const size_t count = hosts.size();
  hosts.resize(std::min(count, kUnlistedShownMax));
  return absl::StrCat(
      Printable(FoldHosts(hosts)),
      count > hosts.size() ? absl::StrCat(" and ", count - hosts.size(), " more") : "");
}

}  // namespace

void NameHostsApart(const std::map<uint64_t, Joiner>& joiners) {
  std::map<absl::string_view, std::vector<Session*>> by_name;
  for (const auto& [id, joiner] : joiners) {
    Session& session = *joiner.call.session();
    // One that is held keeps the name under which it was excluded.
    if (!joiner.held && !session.process().addresses().empty())
      by_name[session.given_host()].push_back(&session);
  }
  for (const auto& [name, sessions] : by_name) {
    if (sessions.size() == 1) continue;
    // A process's first address is the one that leads to the store. Its others, such as docker0's,
    // may be the same on every machine.
    std::map<std::string, std::string> machine_of;
    size_t machines = 0;
    for (const Session* session : sessions) {
      const auto& addresses = session->process().addresses();
      if (machine_of.contains(addresses[0])) continue;
      ++machines;
      for (const std::string& address : addresses) machine_of.emplace(address, addresses[0]);
    }
    if (machines == 1) continue;
    for (Session* session : sessions)
      session->Rename(machine_of.at(session->process().addresses(0)));
  }
}

HostIndex::HostIndex(const google::protobuf::RepeatedPtrField<std::string>& entries)
    : hosts_(UnfoldHosts({entries.begin(), entries.end()}, kWorldSizeMax)) {
  for (int i = 0; const std::string& host : hosts_) {
    by_entry_.emplace(KeyOfEntry(host), i);
    by_short_name_.emplace(absl::AsciiStrToLower(ShortHostName(host)), i++);
  }
}

void HostIndex::AddEqual(const std::string& entry, std::vector<int>& found) const {
  for (auto [it, end] = by_entry_.equal_range(KeyOfEntry(entry)); it != end; ++it)
    found.push_back(it->second);
}

std::vector<int> HostIndex::Find(const Joiner& joiner) const {
  const v1::JoinRequest& request = joiner.request;
  std::vector<int> found;
  for (const std::string& entry : request.listed_as()) AddEqual(entry, found);
  if (!found.empty()) return found;
  const v1::Process& process = joiner.call.session()->process();
  if (!request.has_launcher() || request.hosts().empty() || !request.listed_as().empty())
    return Find(process);
  // A launcher that has the list has ruled its names out, but knows no address that NAT gives it.
  for (const std::string& address : process.addresses()) AddEqual(address, found);
  return found;
}

std::vector<int> HostIndex::Find(const v1::Process& process) const {
  std::vector<int> found;
  for (const std::string& address : process.addresses()) AddEqual(address, found);
  if (found.empty()) AddEqual(process.host(), found);
  if (!found.empty()) return found;
  const std::string name = absl::AsciiStrToLower(ShortHostName(process.host()));
  for (auto [it, end] = by_short_name_.equal_range(name); it != end && found.size() < 2; ++it) {
    if (NamesAgree(hosts_[static_cast<size_t>(it->second)], process.host()))
      found.push_back(it->second);
  }
  return found.size() == 1 ? found : std::vector<int>();
}

std::optional<v1::Problem> DescribeUnlistedHosts(const Rendezvous::Roster& roster) {
  // The rendezvous keeps the lists of only some joiners.
  const auto with_list = std::ranges::find_if(roster, [](const auto& entry) {
    const v1::JoinRequest& request = entry.first.request;
    return request.launcher().hosts_from_user() && !request.hosts().empty();
  });
  if (with_list == roster.end()) return std::nullopt;
  const HostIndex index(with_list->first.request.hosts());
  const std::vector<std::string>& hosts = index.hosts();
  std::set<int> present;
  std::vector<std::string> unlisted;
  for (const auto& [joiner, placement] : roster) {
    const std::vector<int> entries = index.Find(joiner);
    present.insert(entries.begin(), entries.end());
    if (!entries.empty()) continue;
    const v1::Process& process = joiner.call.session()->process();
    const bool has_address = !process.addresses().empty() && process.addresses(0) != process.host();
    unlisted.push_back(has_address ? absl::StrCat(process.host(), " (", process.addresses(0), ")")
                                   : process.host());
  }
  std::vector<std::string> absent;
  for (int i = 0; const std::string& host : hosts) {
    if (!present.contains(i++)) absent.push_back(host);
  }
  v1::Problem warning;
  if (unlisted.empty()) {
    // A list with more hosts than the attempt has nodes may include spares.
    if (absent.empty() || roster.size() < hosts.size()) return std::nullopt;
    warning.set_message(
        absl::StrCat("the job runs without ", FoldFirstHosts(absent),
                     " of --hosts, since another host runs more than one launcher"));
    return warning;
  }
  warning.set_message(absl::StrCat(FoldFirstHosts(unlisted),
                                   unlisted.size() == 1 ? " has" : " have", " joined the job, but ",
                                   unlisted.size() == 1 ? "is" : "are", " not among --hosts"));
  if (!absent.empty())
    warning.add_notes("listed, but not in this attempt: " + FoldFirstHosts(absent));
  warning.set_hint(
      "list each node by one of its addresses, or by a name that resolves to one; if the host is "
      "not yours, stop the job, and give its nodes a MUSTER_TOKEN");
  return warning;
}

}  // namespace muster::core
