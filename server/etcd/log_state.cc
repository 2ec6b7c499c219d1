#include "server/etcd/log_state.h"

#include <utility>

namespace muster::etcd {
namespace {

// An entry is larger than this only if it has a single record.
constexpr uint64_t kEntryBytes = uint64_t{500} << 10;
// About what an entry's key and a record's framing take.
constexpr uint64_t kEntryOverheadBytes = 128;
constexpr uint64_t kRecordOverheadBytes = 16;
// A small state is not cleaned after every few commits.
constexpr uint64_t kSlackBytes = uint64_t{1} << 20;

uint64_t SizeOf(const core::RecordId& id, size_t value_bytes) {
  return kRecordOverheadBytes + id.job.size() + id.name.size() + value_bytes;
}

core::RecordId IdOf(const Entry::Record& record) {
  return {static_cast<core::RecordKind>(record.kind()), record.job(), record.name()};
}

}  // namespace

std::vector<Entry> MakeEntries(const std::vector<core::Record>& records) {
  std::vector<Entry> entries;
  uint64_t filled = 0;
  for (const bool tombstones : {true, false}) {
    for (const auto& [id, value] : records) {
      if ((id.kind == core::RecordKind::kTombstone) != tombstones) continue;
      const uint64_t bytes = SizeOf(id, value ? value->size() : 0);
      if (entries.empty() || filled + bytes > kEntryBytes) {
        entries.emplace_back();
        filled = 0;
      }
      filled += bytes;
      Entry::Record& record = *entries.back().add_records();
      record.set_kind(static_cast<int32_t>(id.kind));
      record.set_job(id.job);
      record.set_name(id.name);
      if (value) record.set_value(*value);
    }
  }
  return entries;
}

void LogState::Apply(Entry entry) {
  const uint64_t number = next();
  last_id_ = entry.id();
  Size& size = entries_.emplace_back(Size{kEntryOverheadBytes, 0});
  for (Entry::Record& record : *entry.mutable_records()) {
    core::RecordId id = IdOf(record);
    const uint64_t bytes = SizeOf(id, record.value().size());
    size.bytes += bytes;
    if (id.kind == core::RecordKind::kTombstone) {
      for (const core::RecordKind kind : core::kKeyRecordKinds) {
        const auto end = places_.lower_bound({kind, id.job + '\0', ""});
        for (auto place = places_.lower_bound({kind, id.job, ""}); place != end;)
          place = Erase(place);
      }
      continue;
    }
    auto position = places_.lower_bound(id);
    if (position != places_.end() && position->first == id) position = Erase(position);
    if (!record.has_value()) continue;
    places_.emplace_hint(
        position, std::move(id),
        Place{number, bytes, keeps_values_ ? std::move(*record.mutable_value()) : std::string()});
    size.live_bytes += bytes;
    total_.live_bytes += bytes;
  }
  total_.bytes += size.bytes;
}

LogState::Places::iterator LogState::Erase(Places::iterator place) {
  entries_.at(place->second.entry - first_).live_bytes -= place->second.bytes;
  total_.live_bytes -= place->second.bytes;
  return places_.erase(place);
}

std::vector<core::Record> LogState::TakeRecords() {
  keeps_values_ = false;
  std::vector<core::Record> records;
  records.reserve(places_.size());
  for (auto& [id, place] : places_) records.push_back({id, std::exchange(place.value, {})});
  return records;
}

void LogState::DropBefore(uint64_t first) {
  for (; first_ < first; ++first_) {
    total_.bytes -= entries_.front().bytes;
    entries_.pop_front();
  }
}

bool LogState::needs_cleaning() const { return total_.bytes > 2 * total_.live_bytes + kSlackBytes; }

uint64_t LogState::EndOfOldest(uint64_t bytes) const {
  size_t count = 0;
  for (uint64_t sum = 0; count < entries_.size() && sum < bytes; ++count)
    sum += entries_[count].bytes;
  return first_ + count;
}

bool LogState::HasLiveRecordsBefore(uint64_t end) const {
  for (uint64_t number = first_; number < end; ++number) {
    if (entries_.at(number - first_).live_bytes > 0) return true;
  }
  return false;
}

void LogState::CollectLive(uint64_t number, Entry entry, std::vector<core::Record>& live) const {
  for (Entry::Record& record : *entry.mutable_records()) {
    const auto place = places_.find(IdOf(record));
    if (place == places_.end() || place->second.entry != number) continue;
    live.push_back({place->first, std::move(*record.mutable_value())});
  }
}

}  // namespace muster::etcd
