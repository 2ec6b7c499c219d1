// Gives the requests of PyTorch's clients the meaning that they have in PyTorch's own TCPStore.
//
// PyTorch's client puts "/" before every key that its user gives, so its "/k" is the key "k" of the
// KeySpace. Its one key without a slash, "init/", and its queues are kept separately.
//
// JobTcpStores owns it, and it must outlive the clients that are connected to it. Only the thread
// that calls the Store may use it.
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
  // If `keys` is null, it has keys of its own.
  TcpStore(Context& context, Quota& quota, std::string job, KeySpace* keys);
  TcpStore(const TcpStore&) = delete;
  TcpStore& operator=(const TcpStore&) = delete;

  void Connect(Client& client) { observer_.Connect(client); }
  // Also deletes the keys that PyTorch wrote for itself, once no connected client has used their
  // group.
  void Disconnect(Client& client);
  // Applies the request, and adds any reply to the client's output. The protocol cannot report an
  // error, so the caller must close the connection after one.
  absl::Status Apply(Client& client, const Request& request);
  // Drops the queues and the keys without a slash. The caller clears the KeySpace.
  void Clear();

  bool in_use() const { return !observer_.clients().empty(); }
  bool has_queues() const { return !queues_.empty(); }
  TrafficObserver& observer() { return observer_; }
  const TrafficObserver& observer() const { return observer_; }

  void CheckInvariants(Invariants& invariants) const;

 private:
  // Returns the KeySpace that holds `key`, and removes the slash from the start of `key`.
  KeySpace& Locate(absl::string_view& key);
  // Returns an upper bound on the bytes that `request` adds to the quota.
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
  KeySpace unprefixed_keys_;
  // No queue in here is empty.
  std::map<std::string, std::deque<std::string>, std::less<>> queues_;
  Reservation queued_bytes_;
  // This is set while a push is being announced, until one waiter is released. A second waiter
  // would find the queue empty.
  bool push_unclaimed_ = false;
  std::map<std::string, std::map<LinkId, Client*>> barriers_;
  TrafficObserver observer_;
};

}  // namespace muster::core::torch
