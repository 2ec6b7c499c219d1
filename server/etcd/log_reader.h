// Reads the log's entries from etcd. A standby follows the log with a LogReader, so that it has
// little left to read when it takes over.
//
// The caller owns the LogReader. It is not thread-safe.
#pragma once

#include <functional>

#include "server/etcd/layout.h"
#include "server/etcd/log_state.h"

namespace muster::etcd {

// Returns the deadline for one more call to etcd.
using NextDeadline = std::function<Deadline()>;

// Encodes an entry as the values of its pieces.
std::vector<std::string> EncodePieces(const Entry& entry);

// Calls `visit` with each entry from `first` up to but not including `end`, until it returns false.
// A `revision` of zero means the latest. Fails if an entry is missing or damaged, and with
// kOutOfRange if etcd no longer has that revision.
absl::Status ReadEntries(Client& client, uint64_t first, uint64_t end, int64_t revision,
                         const NextDeadline& deadline,
                         const std::function<bool(uint64_t number, Entry)>& visit);

class LogReader {
 public:
  // Reads what has been committed since the last call, and returns the control keys that go with
  // state(). It starts again if the log is no longer the one that it was reading, as after a
  // restore.
  absl::StatusOr<Control> CatchUp(Client& client, const NextDeadline& deadline);
  // Call this only just after CatchUp() has succeeded. The reader is then empty again.
  LogState TakeState() { return std::exchange(state_, LogState()); }

 private:
  // Returns false if the log that `control` describes does not continue what has been read.
  absl::StatusOr<bool> ReadTo(Client& client, const Control& control, const NextDeadline& deadline);

  LogState state_;
};

}  // namespace muster::etcd
