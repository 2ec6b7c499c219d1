#include "server/core/key_space.h"

#include "absl/strings/match.h"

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

const std::string* KeySpace::Find(absl::string_view key) const {
  const auto it = values_.find(key);
  return it == values_.end() ? nullptr : &it->second;
}

std::vector<std::string> KeySpace::List(absl::string_view prefix) const {
  std::vector<std::string> keys;
  for (auto it = values_.lower_bound(prefix);
       it != values_.end() && absl::StartsWith(it->first, prefix); ++it) {
    keys.push_back(it->first);
  }
  return keys;
}

std::string& KeySpace::Slot(absl::string_view key) {
  const auto [it, created] = values_.try_emplace(key);
  if (created) bytes_ += key.size();
  return it->second;
}

void KeySpace::Put(absl::string_view key, std::string value) {
  std::string& slot = Slot(key);
  bytes_ = bytes_ - slot.size() + value.size();
  slot.swap(value);  // Unlike assignment, this never keeps the old value's memory.
}

size_t KeySpace::Append(absl::string_view key, absl::string_view suffix) {
  std::string& slot = Slot(key);
  bytes_ += suffix.size();
  return slot.append(suffix.data(), suffix.size()).size();
}

bool KeySpace::Erase(absl::string_view key) {
  const auto it = values_.find(key);
  if (it == values_.end()) return false;
  bytes_ -= it->first.size() + it->second.size();
  values_.erase(it);
  return true;
}

void KeySpace::Clear() {
  values_.clear();
  bytes_ = 0;
}

void KeySpace::Announce(absl::string_view key) {
  const uint64_t newest = listener_serial_;
  // Look up afresh each time, since a callback may add and remove listeners.
  for (uint64_t done = 0;;) {
    const auto listeners = listeners_.find(key);
    if (listeners == listeners_.end()) return;
    const auto next = listeners->second.upper_bound(done);
    if (next == listeners->second.end() || next->first > newest) return;
    done = next->first;
    const std::function<void()> alive_during_call = next->second->callback_;
    alive_during_call();
  }
}

}  // namespace muster::core
