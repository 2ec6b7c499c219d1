#include "server/core/kv/key_records.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/core/kv/key_space.h"

namespace muster::core {
namespace {

// Returns whether a record of that size is left as it is when more is appended. A smaller one is
// saved again with the new bytes, so that many small appends do not make as many records, each of
// which repeats the key.
bool IsFullPart(absl::string_view key, size_t bytes) {
  constexpr size_t kPartBytes = 4096;
  return bytes >= kPartBytes + key.size();
}

}  // namespace

RecordId KeyRecords::IdOfPart(absl::string_view key, size_t offset) const {
  if (offset == 0) return {RecordKind::kKey, job_, std::string(key)};
  return {RecordKind::kKeySuffix, job_, absl::StrCat(offset, "/", key)};
}

void KeyRecords::NotePart(absl::string_view key, size_t offset) {
  changes_.Note(IdOfPart(key, offset), [this, name = std::string(key), offset] {
    size_t length = std::string::npos;
    if (const auto found = suffix_offsets_.find(name); found != suffix_offsets_.end()) {
      const auto next = std::upper_bound(found->second.begin(), found->second.end(), offset);
      if (next != found->second.end()) length = *next - offset;
    }
    return keys_.Find(name)->substr(offset, length);
  });
}

void KeyRecords::NoteValue(absl::string_view key) {
  unsaved_.erase(key);
  if (const auto suffixes = suffix_offsets_.extract(key)) {
    for (const size_t offset : suffixes.mapped()) changes_.Note(IdOfPart(key, offset), nullptr);
  }
  if (keys_.Find(key) == nullptr) return changes_.Note(IdOfPart(key, 0), nullptr);
  NotePart(key, 0);
}

void KeyRecords::NoteEphemeralValue(absl::string_view key) {
  // The offsets would not fit the new value, so it is saved after all.
  if (suffix_offsets_.contains(key)) return NoteValue(key);
  if (IsFullPart(key, keys_.Find(key)->size())) unsaved_.emplace(key);
}

void KeyRecords::NoteAppend(absl::string_view key, size_t old_size) {
  if (unsaved_.contains(key)) return NoteValue(key);
  const auto found = suffix_offsets_.find(key);
  const size_t last = found == suffix_offsets_.end() ? 0 : found->second.back();
  if (!IsFullPart(key, old_size - last)) return NotePart(key, last);
  suffix_offsets_[key].push_back(old_size);
  NotePart(key, old_size);
}

void KeyRecords::NoteWriter(absl::string_view key) {
  const RecordId id = {RecordKind::kKeyWriter, job_, std::string(key)};
  if (keys_.WriterOf(key).empty()) return changes_.Note(id, nullptr);
  changes_.Note(id, [this, name = id.name] { return std::string(keys_.WriterOf(name)); });
}

void KeyRecords::NoteAllErased() {
  suffix_offsets_.clear();
  unsaved_.clear();
  changes_.NoteTombstone(job_);
}

absl::Status KeyRecords::LoadSuffix(absl::string_view name, absl::string_view suffix) {
  const std::pair<absl::string_view, absl::string_view> halves =
      absl::StrSplit(name, absl::MaxSplits('/', 1));
  const auto [digits, key] = halves;
  const std::string* value = keys_.Find(key);
  size_t offset = 0;
  if (!absl::SimpleAtoi(digits, &offset) || offset == 0 || value == nullptr ||
      value->size() != offset) {
    return absl::DataLossError("the part of the value that comes before it is missing");
  }
  suffix_offsets_[key].push_back(offset);
  keys_.Append(key, suffix);
  return absl::OkStatus();
}

}  // namespace muster::core
