// Changes a job's keys on behalf of one client, who may not see all of them.
//
// A key that the client's KeyView hides counts as absent. If the client then replaces that key
// without having been able to read it, the old value is kept in the key
// "muster/earlier/RUN_ID/ATTEMPT/KEY", so that nothing is lost. For the same reason, an operation
// that reads and then erases a key must erase it only if Find() returned it.
//
// A handler makes one for the length of a request. Only the thread that calls the Store may use it.
#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "server/core/kv/key_view.h"

namespace muster::core {

class KeyWriter {
 public:
  KeyWriter(KeySpace& keys, const KeyView& view) : keys_(keys), view_(view) {}

  KeySpace& keys() const { return keys_; }
  // Returns the key's value, or null if the key is absent or hidden from this client.
  const std::string* Find(absl::string_view key) const { return view_.Find(keys_, key); }

  // Returns how many bytes Update() would add to the job's quota by giving `key` a value of that
  // size.
  uint64_t Growth(absl::string_view key, size_t value_bytes) const;
  // Fails unless the job's quota has room for a write that adds `growth` bytes and returns a value
  // of `reply_bytes`. The reply counts because it is cached until the client acknowledges it. Call
  // this before changing anything.
  absl::Status CheckFits(uint64_t growth, size_t reply_bytes) const;

  // Runs `change`, which writes `key` in keys(), and then wakes those who wait for the key. A key
  // that was set from outside any attempt stays visible to every attempt, so that a counter that
  // the user started goes on through restarts.
  void Update(absl::string_view key, absl::FunctionRef<void()> change);

  // Sets `key`, and makes it belong to this client's attempt. It wakes nobody, so that several keys
  // can appear at once: call KeySpace::Announce() afterwards.
  void Replace(absl::string_view key, std::string value);
  // If `key` is hidden from this client, moves its value to its "muster/earlier/..." key.
  void KeepIfHidden(absl::string_view key);

  // Call the first before a write and the second after it. If one of `keys` was hidden, the reply
  // gets a warning that says so, and says where its value was kept.
  void NoteHiddenKeys(absl::Span<const absl::string_view> keys);
  void AddWarning(v1::Reply& reply);

 private:
  KeySpace& keys_;
  const KeyView& view_;
  std::optional<v1::Problem> warning_;
  std::string kept_name_;
};

}  // namespace muster::core
