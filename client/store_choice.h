// Decides from the answers of several addresses which of them to connect to, or why none will do.
//
// The functions are pure, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "client/dial_error.h"
#include "client/store_search.h"

namespace muster {

struct StoreChoice {
  // False if it is worth waiting for more answers.
  bool is_final = false;
  // Null if no target is worth a connection.
  const StoreTarget* target = nullptr;
};

// An active store is chosen at once. If none shows a role, as behind a proxy for gRPC, those that
// listen take turns, in the order given: `turn` counts the connections that have failed.
// `is_replicated` says that some store has shown a role before.
StoreChoice ChooseStore(const std::vector<StoreTarget>& targets, bool is_replicated, size_t turn);

// Returns an error if two of the targets do not share a state.
std::optional<DialError> FindSeparateStores(const std::vector<StoreTarget>& targets);

// Returns why no target was chosen. `unresolved` are the listed stores that have no target.
DialError DescribeTargets(const std::vector<StoreTarget>& targets,
                          const std::vector<Endpoint>& unresolved);

}  // namespace muster
