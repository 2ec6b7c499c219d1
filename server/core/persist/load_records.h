// Rebuilds the core's state from the records that it saved. Each class saves and loads its own
// fields in a file named *_records.cc, and this puts the objects back together. Only the thread
// that calls the Store may use it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/core/jobs/session_table.h"
#include "server/core/torch/port_table.h"

namespace muster::core {

// Fills the empty tables from `records`. Fails if a record cannot be decoded, or contradicts
// another.
absl::Status LoadRecords(std::vector<Record> records, Context& context, JobTable& jobs,
                         SessionTable& sessions, PortTable& ports);

}  // namespace muster::core
