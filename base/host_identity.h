// Decides whether a name stands for this host. Addresses decide wherever they can, because hosts
// have several names, and several hosts may have the same one. Names are compared only if the name
// does not resolve, or its addresses leave the question open.
//
// The functions keep no state, so any thread may call them. They may ask a name server.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/socket.h"

namespace muster {

// What to do about a node that other nodes cannot reach at its own address.
inline constexpr const char* kNatHint =
    "training needs the nodes to reach each other at their own addresses, on any port, so use the "
    "host's network (`docker run --network host`) or an overlay network";

// Where a name leads.
enum class NameLeads {
  kHere,        // To an address of one of this host's interfaces.
  kToLoopback,  // Only to loopback, as a host's own name does on Debian.
  kNowhere,     // It does not resolve.
  // To public addresses, while this host has none. A cloud may translate one of them to this host.
  kOutside,
  kElsewhere,
};
NameLeads WhereNameLeads(const std::string& name, const Deadline& deadline);

// Returns whether two names are equal, apart from letter case and a domain that only one has.
bool NamesAgree(absl::string_view a, absl::string_view b);

// Returns what the program that started this process calls its node: MUSTER_NODE_NAME, or else
// SLURMD_NODENAME, or else the empty string.
std::string GivenNodeName();

// Returns the entries of `hosts` that stand for this host. It takes up to ten seconds if no entry
// resembles this host's name and the name server is slow.
std::vector<std::string> FindOwnEntries(const std::vector<std::string>& hosts);

}  // namespace muster
