// Answers `list` requests. A long listing is built in slices, and still shows the keys exactly as
// they were at one moment: that of its first slice. A job's long listings take turns, so that only
// one is being built at a time.
//
// Each Job owns one. Only the thread that calls the Store may use it.
#pragma once

#include <list>
#include <memory>
#include <string>

#include "server/core/kv/key_view.h"
#include "server/core/sessions/session.h"

namespace muster::core {

class KeyListings {
 public:
  KeyListings(Context& context, KeySpace& keys);
  KeyListings(const KeyListings&) = delete;
  KeyListings& operator=(const KeyListings&) = delete;
  ~KeyListings();

  // Answers the call, now or later, with the keys in `view` that start with `prefix`, sorted.
  void List(const Call& call, const KeyView& view, const std::string& prefix);
  // Call this when the key space has been cleared. It answers each waiting call with no keys.
  void OnCleared();
  bool idle() const { return waiting_.empty(); }

 private:
  class Listing;

  // Does one slice of the oldest listing, and returns whether any listing remains.
  bool RunSlice();

  Context& context_;
  KeySpace& keys_;
  // Oldest first. Only the first may have started.
  std::list<std::unique_ptr<Listing>> waiting_;
  // Set while SlicedWork has a task for these listings. The task ends when this is dropped.
  std::shared_ptr<KeyListings*> task_handle_;
};

}  // namespace muster::core
