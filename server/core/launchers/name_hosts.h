// Names hosts in a message that every launcher is sent. The function is pure, so any thread may
// call it.
#pragma once

#include <string>
#include <vector>

#include "base/host_list.h"
#include "base/message_text.h"

namespace muster::core {

// Returns the hosts as a folded list, or only their number if that list would be long.
inline std::string NameOrCountHosts(const std::vector<std::string>& hosts) {
  constexpr size_t kListBytesMax = 128;
  const std::string list = FoldHosts(hosts);
  return hosts.size() == 1 || list.size() <= kListBytesMax ? Printable(list)
                                                           : Count(hosts.size(), "host");
}

}  // namespace muster::core
