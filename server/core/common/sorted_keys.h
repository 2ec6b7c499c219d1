// Returns the keys of a hash table in sorted order. A hash table's own order differs between runs,
// and the order of the core's effects must not. The function is pure.
#pragma once

#include <algorithm>
#include <vector>

namespace muster::core {

// For walking a hash table, whose own order differs between runs. The core's effects must not.
template <typename Table>
std::vector<typename Table::key_type> SortedKeys(const Table& table) {
  std::vector<typename Table::key_type> keys;
  keys.reserve(table.size());
  for (const auto& [key, value] : table) keys.push_back(key);
  std::sort(keys.begin(), keys.end());
  return keys;
}

}  // namespace muster::core
