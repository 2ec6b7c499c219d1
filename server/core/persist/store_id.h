// Saves and loads the record of the store's id, by which a client tells a store that has kept its
// state from a new one. Only the thread that calls the Store may use these functions.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/common/context.h"

namespace muster::core {

// Returns the record, which is saved for as long as the result exists.
PersistentRecord StoreIdRecord(Context& context);

// Fails if `records` hold no id.
absl::StatusOr<std::string> SavedStoreId(const std::vector<Record>& records);

}  // namespace muster::core
