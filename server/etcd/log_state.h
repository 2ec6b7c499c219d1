// What results from applying the log's entries in order: which entry holds each record, and so how
// much of each entry is still live.
//
// The log is kept short by cleaning: the live records of its oldest entries are appended again, and
// those entries deleted. Cleaning starts when the log is twice the size of the live records, so on
// average it writes no more than the commits do.
//
// It does no I/O. A LogReader or a LogStorage owns it. It is not thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "server/core/common/change_tracker.h"
#include "server/etcd/etcd_values.pb.h"

namespace muster::etcd {

// Packs a commit's records into entries without ids. Tombstones go first, because they delete only
// what earlier commits saved.
std::vector<Entry> MakeEntries(const std::vector<core::Record>& records);

class LogState {
 public:
  // `first` is the number of the first entry that will be applied.
  explicit LogState(uint64_t first = 1) : first_(first) {}

  uint64_t first() const { return first_; }
  uint64_t next() const { return first_ + entries_.size(); }
  // Returns the id of the last entry that was applied, or zero.
  uint64_t last_id() const { return last_id_; }

  // Applies the next entry. It keeps the records' values too, until TakeRecords() is called.
  void Apply(Entry entry);
  std::vector<core::Record> TakeRecords();
  bool keeps_values() const { return keeps_values_; }
  // Forgets the entries before `first`, in which nothing may be live.
  void DropBefore(uint64_t first);

  bool needs_cleaning() const;
  // Returns the number after the oldest entries that together have `bytes` or just more.
  uint64_t EndOfOldest(uint64_t bytes) const;
  bool HasLiveRecordsBefore(uint64_t end) const;
  // Moves the live records of `entry`, whose number is `number`, to the end of `live`.
  void CollectLive(uint64_t number, Entry entry, std::vector<core::Record>& live) const;

 private:
  struct Place {
    uint64_t entry = 0;
    uint64_t bytes = 0;
    std::string value = {};
  };
  struct Size {
    uint64_t bytes = 0;
    uint64_t live_bytes = 0;
  };
  using Places = std::map<core::RecordId, Place>;

  Places::iterator Erase(Places::iterator place);

  uint64_t first_;
  uint64_t last_id_ = 0;
  bool keeps_values_ = true;
  Places places_;
  std::deque<Size> entries_;
  Size total_;
};

}  // namespace muster::etcd
