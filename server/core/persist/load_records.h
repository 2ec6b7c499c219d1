// Between the core's state and the records of state.proto. saving.cc goes one way and loading.cc
// the other, for every class, so that a change of format is made in one place.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/jobs/session_table.h"
#include "server/core/torch/port_table.h"

namespace muster::core {

PersistentRecord StoreIdRecord(Context& context);
absl::StatusOr<std::string> SavedStoreId(const std::vector<Record>& records);

// Fails if the records contradict each other.
absl::Status LoadRecords(std::vector<Record> records, Context& context, JobTable& jobs,
                         SessionTable& sessions, PortTable& ports);

}  // namespace muster::core
