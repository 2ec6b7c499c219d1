// Keys and values, and listeners for their writes. It knows nothing of requests.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/string_view.h"

namespace muster::core {

class KeySpace {
 public:
  // Listens for as long as it exists. It must not outlive its KeySpace.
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

  // Null if absent. Valid until the next write.
  const std::string* Find(absl::string_view key) const;
  // Sorted.
  std::vector<std::string> List(absl::string_view prefix) const;
  size_t size() const { return values_.size(); }
  // Of keys and values together.
  uint64_t bytes() const { return bytes_; }

  // Writes do not call listeners; Announce() does, so that several writes can appear as one.
  void Put(absl::string_view key, std::string value);
  // Returns the value's new length.
  size_t Append(absl::string_view key, absl::string_view suffix);
  bool Erase(absl::string_view key);
  void Clear();
  // Calls the listeners of `key`, oldest first.
  void Announce(absl::string_view key);

 private:
  std::string& Slot(absl::string_view key);

  absl::btree_map<std::string, std::string> values_;
  absl::node_hash_map<std::string, std::map<uint64_t, Listener*>> listeners_;
  uint64_t bytes_ = 0;
  uint64_t listener_serial_ = 0;
};

}  // namespace muster::core
