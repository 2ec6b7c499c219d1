// A table of keys and values, with listeners that are called when a key is written. It knows
// nothing of requests or clients.
//
// A Job or a TcpStore owns it. Only the thread that calls the Store may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "server/core/common/invariants.h"
#include "server/core/common/quota.h"
#include "server/core/kv/key_records.h"

namespace muster::core {

class KeySpace {
 public:
  // Listens for writes to one key for as long as it exists. It must not outlive its KeySpace.
  class Listener {
   public:
    // `callback` may destroy this or any other listener.
    Listener(KeySpace& space, std::string key, std::function<void()> callback);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

   private:
    friend class KeySpace;

    KeySpace& space_;
    const std::string key_;
    const uint64_t serial_;
    const std::function<void()> callback_;
  };

  // What Clear() took out of the table.
  struct Removed {
    // Frees up to `count` keys, and returns whether any remain.
    bool Free(size_t count);

    absl::btree_map<std::string, std::string> values;
    absl::flat_hash_map<std::string, std::string> writers;
  };

  // Makes a table that is not saved.
  explicit KeySpace(Quota& quota) : reservation_(quota) {}
  // Makes a table that is saved as the keys of `job`, if `changes` is enabled.
  KeySpace(Quota& quota, ChangeTracker& changes, std::string job);

  // Returns the key's value, or null if the key is absent. The pointer is valid until the next
  // write.
  const std::string* Find(absl::string_view key) const;
  // Returns the name of the attempt whose worker wrote the key. That is empty if the key is absent,
  // or was written from outside any attempt.
  absl::string_view WriterOf(absl::string_view key) const;
  // Calls `visit` with each key from `first` on, in order, until it returns false. It must not
  // write.
  void ForEach(absl::string_view first, absl::FunctionRef<bool(const std::string&)> visit) const;
  // Has `callback` called before any write that may add or erase a key, or change its writer.
  // Clear() does not call it. Null stops the calls.
  void SetBeforeChange(std::function<void(absl::string_view key)> callback) {
    before_change_ = std::move(callback);
  }
  size_t size() const { return values_.size(); }
  // Returns the total size of the keys and the values.
  uint64_t bytes() const { return bytes_; }
  // Rises with every change.
  uint64_t version() const { return version_; }
  Quota& quota() const { return reservation_.quota(); }
  // Returns how many bytes it would add to the quota to give `key` a value of that size. That is
  // zero if the value would shrink.
  uint64_t Growth(absl::string_view key, size_t value_bytes) const;

  // Sets a key. No write calls the listeners: Announce() does, so that several writes can appear as
  // one. An `ephemeral` write need not be saved.
  void Put(absl::string_view key, std::string value, bool ephemeral = false);
  // Returns false if the key is absent. A key keeps its writer until this is called or it is
  // erased.
  bool SetWriter(absl::string_view key, absl::string_view writer);
  // Returns the value's new length.
  size_t Append(absl::string_view key, absl::string_view suffix);
  // Applies a kKeySuffix record. Only a table that is saved has those.
  absl::Status LoadSuffix(absl::string_view name, absl::string_view suffix);
  bool Erase(absl::string_view key);
  // Removes every key. Dropping the result frees their memory at once.
  Removed Clear();
  // Calls the listeners of `key`, oldest first.
  void Announce(absl::string_view key) {
    AnnounceWhile(key, [] { return true; });
  }
  // Does the same, but stops once `goes_on` returns false.
  void AnnounceWhile(absl::string_view key, absl::FunctionRef<bool()> goes_on);

  void CheckInvariants(Invariants& invariants) const;

 private:
  std::string& Slot(absl::string_view key);
  void UpdateReservation();
  void Changed();

  Reservation reservation_;
  // Null unless the table is saved.
  std::unique_ptr<KeyRecords> records_;
  absl::btree_map<std::string, std::string> values_;
  // The entry that was used last, because one request looks its key up several times. Entries move
  // in memory when another is added or erased, so both of those update this.
  mutable const std::pair<const std::string, std::string>* recent_ = nullptr;
  absl::flat_hash_map<std::string, std::string> writers_;
  std::function<void(absl::string_view key)> before_change_;
  absl::node_hash_map<std::string, std::map<uint64_t, Listener*>> listeners_;
  uint64_t bytes_ = 0;
  uint64_t writer_bytes_ = 0;
  uint64_t version_ = 0;
  uint64_t listener_serial_ = 0;
};

}  // namespace muster::core
