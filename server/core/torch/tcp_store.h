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
#include "server/core/kv/key_space.h"
#include "server/core/torch/client.h"
#include "server/core/torch/codec.h"
#include "server/core/torch/traffic_observer.h"

namespace muster::core::torch {

// Keys that start with this and an attempt's token are that attempt's own.
inline constexpr absl::string_view kAttemptPrefix = "muster-attempt-";

class TcpStore {
 public:
  // With null `keys`, it has keys of its own. It must outlive its peers' stay.
  TcpStore(Context& context, Quota& quota, std::string job, KeySpace* keys);
  TcpStore(const TcpStore&) = delete;
  TcpStore& operator=(const TcpStore&) = delete;

  void Connect(Client& client) { observer_.Connect(client); }
  // Also deletes those of PyTorch's own keys that no connected peer has touched.
  void Disconnect(Client& client);
  // Adds any reply to the peer's output. The wire has no way to report an error, so after one the
  // connection must be closed.
  absl::Status Apply(Client& client, const Request& request);
  // Drops what is kept beside the KeySpace.
  void Clear();

  bool in_use() const { return !observer_.clients().empty(); }
  bool has_queues() const { return !queues_.empty(); }
  TrafficObserver& observer() { return observer_; }
  const TrafficObserver& observer() const { return observer_; }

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
  absl::Status Get(Client& client, const Request& request);
  void CompareSet(Client& client, const Request& request);
  void ListKeys(Client& client) const;
  void Push(absl::string_view key, absl::string_view value);
  void Pop(Client& client, absl::string_view key);
  void Await(Client& client, const Request& request);
  absl::Status EnterBarrier(Client& client, absl::string_view key, int64_t world_size);
  void EndWait(Client& client);
  void Release(Client& client);

  Context& context_;
  KeySpace own_keys_;
  KeySpace& keys_;
  KeySpace bare_keys_;
  // None is empty.
  std::map<std::string, std::deque<std::string>, std::less<>> queues_;
  Reservation queued_bytes_;
  // Set while a push is announced, until one waiter takes it: a second would find the queue empty.
  bool push_unclaimed_ = false;
  std::map<std::string, std::map<LinkId, Client*>> barriers_;
  TrafficObserver observer_;
};

}  // namespace muster::core::torch
