#include "server/core/kv/key_space.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "server/core/common/sliced_work.h"

namespace muster::core {

KeySpace::Listener::Listener(KeySpace& space, std::string key, std::function<void()> callback)
    : space_(space),
      key_(std::move(key)),
      serial_(++space.listener_serial_),
      callback_(std::move(callback)) {
  space_.listeners_[key_].emplace(serial_, this);
}

KeySpace::Listener::~Listener() {
  const auto it = space_.listeners_.find(key_);
  it->second.erase(serial_);
  if (it->second.empty()) space_.listeners_.erase(it);
}

KeySpace::KeySpace(Quota& quota, ChangeTracker& changes, std::string job) : KeySpace(quota) {
  if (changes.enabled()) records_ = std::make_unique<KeyRecords>(*this, changes, std::move(job));
}

const std::string* KeySpace::Find(absl::string_view key) const {
  if (recent_ != nullptr && recent_->first == key) return &recent_->second;
  const auto it = values_.find(key);
  if (it == values_.end()) return nullptr;
  recent_ = &*it;
  return &it->second;
}

void KeySpace::ForEach(absl::string_view first,
                       absl::FunctionRef<bool(const std::string&)> visit) const {
  auto it = values_.lower_bound(first);
  while (it != values_.end() && visit(it->first)) ++it;
}

bool KeySpace::Removed::Free(size_t count) {
  for (; count > 0 && !values.empty(); --count) {
    // Erasing the last entry of a B-tree moves no others.
    const auto last = std::prev(values.end());
    if (!writers.empty()) writers.erase(last->first);
    values.erase(last);
  }
  return !values.empty();
}

std::string& KeySpace::Slot(absl::string_view key) {
  if (recent_ != nullptr && recent_->first == key) return const_cast<std::string&>(recent_->second);
  if (before_change_) before_change_(key);
  const auto [it, created] = values_.try_emplace(key);
  recent_ = &*it;
  if (created) bytes_ += key.size();
  return it->second;
}

uint64_t KeySpace::Growth(absl::string_view key, size_t value_bytes) const {
  const std::string* held = Find(key);
  if (held == nullptr) return kKeyOverheadBytes + key.size() + value_bytes;
  return value_bytes - std::min(value_bytes, held->size());
}

void KeySpace::UpdateReservation() {
  reservation_.Set(bytes_ + writer_bytes_ + values_.size() * kKeyOverheadBytes);
}

void KeySpace::Changed() {
  ++version_;
  UpdateReservation();
}

absl::string_view KeySpace::WriterOf(absl::string_view key) const {
  if (writers_.empty()) return "";
  const auto it = writers_.find(key);
  return it == writers_.end() ? absl::string_view() : it->second;
}

bool KeySpace::SetWriter(absl::string_view key, absl::string_view writer) {
  if (Find(key) == nullptr) return false;
  if (WriterOf(key) == writer) return true;
  if (before_change_) before_change_(key);
  const auto cost = [key](absl::string_view name) {
    return name.empty() ? 0 : kKeyOverheadBytes + key.size() + name.size();
  };
  writer_bytes_ = writer_bytes_ - cost(WriterOf(key)) + cost(writer);
  if (writer.empty()) {
    writers_.erase(key);
  } else {
    writers_[key] = std::string(writer);
  }
  UpdateReservation();
  if (records_) records_->NoteWriter(key);
  return true;
}

void KeySpace::Put(absl::string_view key, std::string value, bool ephemeral) {
  std::string& slot = Slot(key);
  bytes_ = bytes_ - slot.size() + value.size();
  slot.swap(value);  // Unlike assignment, this never keeps the old value's memory.
  Changed();
  if (records_) ephemeral ? records_->NoteEphemeralValue(key) : records_->NoteValue(key);
}

size_t KeySpace::Append(absl::string_view key, absl::string_view suffix) {
  const size_t length = Slot(key).append(suffix.data(), suffix.size()).size();
  bytes_ += suffix.size();
  Changed();
  if (records_) records_->NoteAppend(key, length - suffix.size());
  return length;
}

absl::Status KeySpace::LoadSuffix(absl::string_view name, absl::string_view suffix) {
  return records_ ? records_->LoadSuffix(name, suffix) : absl::DataLossError("keys are not saved");
}

bool KeySpace::Erase(absl::string_view key) {
  if (before_change_) before_change_(key);
  if (!writers_.empty()) SetWriter(key, "");
  const auto it = values_.find(key);
  if (it == values_.end()) return false;
  bytes_ -= it->first.size() + it->second.size();
  values_.erase(it);
  recent_ = nullptr;
  Changed();
  if (records_) records_->NoteValue(key);
  return true;
}

KeySpace::Removed KeySpace::Clear() {
  // The records of a small table are deleted in the next commit, which frees their space at once.
  constexpr uint64_t kBytesPerCommitMax = uint64_t{16} << 20;
  const bool is_large = values_.size() > kKeysPerSlice || bytes_ > kBytesPerCommitMax;
  bytes_ = writer_bytes_ = 0;
  recent_ = nullptr;
  Removed removed = {std::exchange(values_, {}), std::exchange(writers_, {})};
  Changed();
  if (records_ && is_large) {
    records_->NoteAllErased();
  } else if (records_) {
    for (const auto& [key, writer] : removed.writers) records_->NoteWriter(key);
    for (const auto& [key, value] : removed.values) records_->NoteValue(key);
  }
  return removed;
}

void KeySpace::AnnounceWhile(absl::string_view key, absl::FunctionRef<bool()> goes_on) {
  if (listeners_.empty()) return;
  const uint64_t newest = listener_serial_;
  // Look up afresh each time, since a callback may add and remove listeners.
  for (uint64_t done = 0; goes_on();) {
    const auto listeners = listeners_.find(key);
    if (listeners == listeners_.end()) return;
    const auto next = listeners->second.upper_bound(done);
    if (next == listeners->second.end() || next->first > newest) return;
    done = next->first;
    const std::function<void()> callback_copy = next->second->callback_;
    callback_copy();
  }
}

void KeySpace::CheckInvariants(Invariants& invariants) const {
  uint64_t bytes = 0;
  for (const auto& [key, value] : values_) bytes += key.size() + value.size();
  invariants.Require(bytes == bytes_, "a key space has miscounted its bytes");
  bytes += values_.size() * kKeyOverheadBytes;
  for (const auto& [key, writer] : writers_) {
    invariants.Require(values_.contains(key), "a key that is gone still has a writer");
    bytes += kKeyOverheadBytes + key.size() + writer.size();
  }
  invariants.Require(bytes == reservation_.bytes(),
                     "a key space's reservation differs from its keys");
  invariants.AddReservation(reservation_);
}

}  // namespace muster::core
