// Tells the hosts of a rendezvous's joiners apart, and finds them in a list of expected hosts. The
// store asks no name server, so it goes by what each joiner has said of itself.
//
// Only the thread that calls the Store may use these.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/core/rendezvous/rendezvous.h"

namespace muster::core {

// Renames the joiners whose host name several machines have, each to an address of its machine.
// Ranks are placed, failures counted and hosts excluded by name, so those machines would otherwise
// count as one.
void NameHostsApart(const std::map<uint64_t, Joiner>& joiners);

// The list of expected hosts in a join, with its ranges expanded.
class HostIndex {
 public:
  explicit HostIndex(const google::protobuf::RepeatedPtrField<std::string>& entries);

  const std::vector<std::string>& hosts() const { return hosts_; }

  // These return the positions in the list of the entries that stand for a host.
  std::vector<int> Find(const Joiner& joiner) const;
  std::vector<int> Find(const v1::Process& process) const;

 private:
  void AddEqual(const std::string& entry, std::vector<int>& found) const;

  const std::vector<std::string> hosts_;
  // The keys are in lower case.
  std::multimap<std::string, int> by_entry_;
  std::multimap<std::string, int> by_short_name_;
};

// Returns a warning if `roster` has launchers on hosts that the user's --hosts does not list.
std::optional<v1::Problem> DescribeUnlistedHosts(const Rendezvous::Roster& roster);

}  // namespace muster::core
