// Shortens the list of expected hosts in a join, which every node of a job sends. Unlike
// FoldHosts(), this keeps the order and any repeats, since a host's place in the list may be its
// node rank.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <string>
#include <vector>

namespace muster {

// Replaces each run of consecutively numbered names with one entry, such as "gpu-[01-64].cluster".
std::vector<std::string> FoldHostsInOrder(const std::vector<std::string>& hosts);

// Does the reverse. It leaves an entry as it is if that is no such range, or if the list would then
// have more than `count_max` names.
std::vector<std::string> UnfoldHosts(const std::vector<std::string>& entries, size_t count_max);

}  // namespace muster
