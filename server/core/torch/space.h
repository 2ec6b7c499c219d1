// What PyTorch's clients see as one store, and the meaning of their requests in it.
//
// Their client puts "/" before every key of its user's, so "/k" here is the key "k" of the
// KeySpace. Its one other key, "init/", and its queues are kept beside that.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "server/core/key_space.h"
#include "server/core/torch/peer.h"
#include "server/core/torch/wire.h"
#include "server/core/torch/witness.h"

namespace muster::core::torch {

// Keys that start with this and an attempt's token are that attempt's own.
inline constexpr absl::string_view kAttemptPrefix = "muster-attempt-";

class Space {
 public:
  // With null `keys`, it has keys of its own. It must outlive its peers' stay.
  Space(Context& context, Account& account, std::string job, KeySpace* keys);
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;

  void Connect(Peer& peer) { witness_.Connect(peer); }
  // Also deletes those of PyTorch's own keys that no connected peer has touched.
  void Disconnect(Peer& peer);
  // Adds any reply to the peer's output. The wire has no way to report an error, so after one the
  // connection must be closed.
  absl::Status Apply(Peer& peer, const Request& request);
  // Drops what is kept beside the KeySpace.
  void Clear();

  bool in_use() const { return !witness_.peers().empty(); }
  bool has_queues() const { return !queues_.empty(); }
  Witness& witness() { return witness_; }
  const Witness& witness() const { return witness_; }

 private:
  // Takes the slash off `key`, if it has one.
  KeySpace& Locate(absl::string_view& key);
  // At most this many bytes more are held after `request`.
  uint64_t Growth(const Request& request);
  const std::string* Find(absl::string_view key);
  bool Exists(absl::string_view key);
  void Put(absl::string_view key, absl::string_view value);
  absl::StatusOr<int64_t> Add(absl::string_view key, int64_t delta);
  absl::Status Append(absl::string_view key, absl::string_view suffix);
  absl::Status Get(Peer& peer, const Request& request);
  void CompareSet(Peer& peer, const Request& request);
  void ListKeys(Peer& peer) const;
  void Push(absl::string_view key, absl::string_view value);
  void Pop(Peer& peer, absl::string_view key);
  void Await(Peer& peer, const Request& request);
  absl::Status EnterBarrier(Peer& peer, absl::string_view key, int64_t world_size);
  void EndWait(Peer& peer);
  void Release(Peer& peer);

  Context& context_;
  KeySpace own_keys_;
  KeySpace& keys_;
  KeySpace bare_keys_;
  // None is empty.
  std::map<std::string, std::deque<std::string>, std::less<>> queues_;
  Charge queued_bytes_;
  // Set while a push is announced, until one waiter takes it: a second would find the queue empty.
  bool push_unclaimed_ = false;
  std::map<std::string, std::map<LinkId, Peer*>> barriers_;
  Witness witness_;
};

}  // namespace muster::core::torch
