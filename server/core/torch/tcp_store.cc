#include "server/core/torch/tcp_store.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "server/core/torch/c10d_keys.h"

namespace muster::core::torch {
namespace {

constexpr char kReady = 0;
constexpr char kNotReady = 1;
constexpr char kCancelled = 1;

std::string Named(absl::string_view key) { return "key " + Quoted(absl::StripPrefix(key, "/")); }

// Returns what a wait counts against the quota, which is zero for a small one. Each key's name is
// held three times: by the wait, by its listener and by the table of listeners.
uint64_t WaitBytes(const Request& request) {
  uint64_t bytes = 0;
  for (const absl::string_view key : request.keys) bytes += 3 * (kKeyOverheadBytes + key.size());
  return BytesIfLarge(bytes);
}

uint64_t QueuedBytes(absl::string_view key, absl::string_view value) {
  return kKeyOverheadBytes + key.size() + value.size();
}

}  // namespace

TcpStore::TcpStore(Context& context, Quota& quota, std::string job, KeySpace* keys)
    : context_(context),
      own_keys_(quota),
      keys_(keys != nullptr ? *keys : own_keys_),
      unprefixed_keys_(quota),
      queued_bytes_(quota),
      observer_(context, std::move(job)) {}

void TcpStore::Disconnect(Client& client) {
  EndWait(client);
  const std::vector<std::string> stale = observer_.Disconnect(client);
  for (absl::string_view key : stale) {
    KeySpace& keys = Locate(key);
    keys.Erase(key);
  }
  if (!stale.empty() && !in_use()) unprefixed_keys_.Clear();
}

void TcpStore::Clear() {
  unprefixed_keys_.Clear();
  queues_.clear();
  queued_bytes_.Set(0);
  observer_.ExpectWorkers({});
}

absl::Status TcpStore::Apply(Client& client, const Request& request) {
  if (const auto room = keys_.quota().CheckFits(Growth(request)); !room.ok()) return room;
  MUSTER_RETURN_IF_ERROR(observer_.Observe(client, request));
  absl::string_view key = request.keys.empty() ? "" : request.keys[0];
  switch (request.op) {
    case Op::kValidate:
      return UsageError("it greeted the store twice");
    case Op::kPing:
      AppendNumber(client.output, request.number, sizeof(uint32_t));
      break;
    case Op::kSet:
    case Op::kMultiSet:
      for (size_t i = 0; i < request.keys.size(); ++i) Put(request.keys[i], request.values[i]);
      break;
    case Op::kCompareSet:
      CompareSet(client, request);
      break;
    case Op::kGet:
    case Op::kMultiGet:
      return Get(client, request);
    case Op::kAdd: {
      MUSTER_ASSIGN_OR_RETURN(const int64_t sum, Add(key, request.number));
      AppendNumber(client.output, sum);
      break;
    }
    case Op::kAppend:
      return Append(key, request.values[0]);
    case Op::kDelete: {
      KeySpace& keys = Locate(key);
      AppendNumber(client.output, keys.Erase(key) ? 1 : 0);
      break;
    }
    case Op::kCheck:
      client.output += std::all_of(request.keys.begin(), request.keys.end(),
                                   [this](absl::string_view each) { return Exists(each); })
                           ? kReady
                           : kNotReady;
      break;
    case Op::kCountKeys:
      AppendNumber(client.output, static_cast<int64_t>(keys_.size() + unprefixed_keys_.size()));
      break;
    case Op::kListKeys:
      ListKeys(client);
      break;
    case Op::kQueuePush:
      Push(key, request.values[0]);
      break;
    case Op::kQueuePop:
      Pop(client, key);
      break;
    case Op::kQueueLength: {
      const auto queue = queues_.find(std::string_view(key.data(), key.size()));
      AppendNumber(client.output,
                   queue == queues_.end() ? 0 : static_cast<int64_t>(queue->second.size()));
      break;
    }
    case Op::kWait:
    case Op::kBarrier:
      if (client.wait != nullptr) return UsageError("it began a wait during another");
      if (request.op == Op::kBarrier) return EnterBarrier(client, key, request.number);
      Await(client, request);
      break;
    case Op::kCancelWait:
      EndWait(client);
      client.output += kCancelled;
      break;
  }
  return absl::OkStatus();
}

KeySpace& TcpStore::Locate(absl::string_view& key) {
  return absl::ConsumePrefix(&key, "/") ? keys_ : unprefixed_keys_;
}

uint64_t TcpStore::Growth(const Request& request) {
  if (request.op == Op::kWait) return WaitBytes(request);
  if (!Writes(request.op)) return 0;
  if (request.op == Op::kQueuePush) return QueuedBytes(request.keys[0], request.values[0]);
  uint64_t growth = 0;
  for (size_t i = 0; absl::string_view key : request.keys) {
    // A compare-and-set's last value is the one that it may write.
    const size_t value = request.op == Op::kCompareSet ? 1 : i++;
    const size_t bytes = value < request.values.size() ? request.values[value].size() : 0;
    const KeySpace& keys = Locate(key);
    growth += request.op == Op::kAppend ? keys.Growth(key, 0) + bytes : keys.Growth(key, bytes);
  }
  return growth;
}

const std::string* TcpStore::Find(absl::string_view key) {
  const KeySpace& keys = Locate(key);
  return keys.Find(key);
}

bool TcpStore::Exists(absl::string_view key) {
  return Find(key) != nullptr || queues_.contains(std::string_view(key.data(), key.size()));
}

void TcpStore::Put(absl::string_view key, absl::string_view value) {
  // PyTorch's own keys are not saved. Its clients never reconnect, so they would be stale after a
  // restart.
  const bool ephemeral = context_.options.durable && KeyGroupOf(key).has_value();
  KeySpace& keys = Locate(key);
  keys.Put(key, std::string(value), ephemeral);
  keys.SetWriter(key, "");
  keys.Announce(key);
}

absl::StatusOr<int64_t> TcpStore::Add(absl::string_view key, int64_t delta) {
  int64_t number = 0;
  const std::string* value = Find(key);
  if (value != nullptr &&
      std::from_chars(value->data(), value->data() + value->size(), number).ec != std::errc()) {
    // As the stock server does: text after the digits is ignored, and the sum wraps.
    char* end = nullptr;
    errno = 0;
    number = std::strtoll(value->c_str(), &end, 10);
    if (end == value->c_str() || errno != 0) {
      return UsageError(absl::StrCat("it added to ", Named(key), ", which holds no number"));
    }
  }
  number = static_cast<int64_t>(static_cast<uint64_t>(number) + static_cast<uint64_t>(delta));
  Put(key, absl::AlphaNum(number).Piece());
  return number;
}

absl::Status TcpStore::Append(absl::string_view key, absl::string_view suffix) {
  if (const std::string* held = Find(key); held && held->size() + suffix.size() > kValueBytesMax) {
    return UsageError(absl::StrCat("it made ", Named(key), " pass ", FormatBytes(kValueBytesMax)));
  }
  KeySpace& keys = Locate(key);
  keys.Append(key, suffix);
  keys.Announce(key);
  return absl::OkStatus();
}

absl::Status TcpStore::Get(Client& client, const Request& request) {
  size_t bytes = 0;
  for (const absl::string_view key : request.keys) {
    if (const std::string* value = Find(key)) bytes += value->size();
  }
  if (const uint64_t limit = context_.options.reply_bytes_max(); bytes > limit) {
    return UsageError("it asked for more than " + FormatBytes(limit) + " at once");
  }
  if (bytes > kSmallBytes) {
    client.output.reserve(client.output.size() + bytes + request.keys.size() * sizeof(uint64_t));
  }
  for (const absl::string_view key : request.keys) {
    const std::string* value = Find(key);
    AppendField(client.output, value != nullptr ? absl::string_view(*value) : "");
  }
  return absl::OkStatus();
}

void TcpStore::CompareSet(Client& client, const Request& request) {
  const absl::string_view expected = request.values[0];
  const absl::string_view desired = request.values[1];
  const std::string* held = Find(request.keys[0]);
  if (held == nullptr ? expected.empty() : *held == expected) {
    AppendField(client.output, desired);
    Put(request.keys[0], desired);
  } else {
    AppendField(client.output, held != nullptr ? *held : expected);
  }
}

void TcpStore::ListKeys(Client& client) const {
  AppendNumber(client.output, static_cast<int64_t>(keys_.size() + unprefixed_keys_.size()));
  std::string name;
  keys_.ForEach("", [&](const std::string& key) {
    AppendField(client.output, name.assign("/").append(key));
    return true;
  });
  unprefixed_keys_.ForEach("", [&](const std::string& key) {
    AppendField(client.output, key);
    return true;
  });
}

void TcpStore::Push(absl::string_view key, absl::string_view value) {
  queues_[std::string(key)].emplace_back(value);
  queued_bytes_.Set(queued_bytes_.bytes() + QueuedBytes(key, value));
  push_unclaimed_ = true;
  KeySpace& keys = Locate(key);
  keys.AnnounceWhile(key, [this] { return push_unclaimed_; });
  push_unclaimed_ = false;
}

void TcpStore::Pop(Client& client, absl::string_view key) {
  const auto queue = queues_.find(std::string_view(key.data(), key.size()));
  if (queue == queues_.end()) return AppendNumber(client.output, 0);
  AppendNumber(client.output, static_cast<int64_t>(queue->second.size()));
  AppendField(client.output, queue->second.front());
  queued_bytes_.Set(queued_bytes_.bytes() - QueuedBytes(key, queue->second.front()));
  queue->second.pop_front();
  if (queue->second.empty()) queues_.erase(queue);
}

void TcpStore::Await(Client& client, const Request& request) {
  for (absl::string_view name : request.keys) {
    if (Exists(name)) continue;
    if (client.wait == nullptr) client.wait = std::make_unique<Wait>(Wait{context_.now});
    Wait::Key& key = client.wait->keys.emplace_back();
    key.name = std::string(name);
    ++client.wait->unwritten;
    KeySpace& keys = Locate(name);
    key.listener.emplace(keys, std::string(name), [this, &client, &key] {
      if (Find(key.name) == nullptr && !std::exchange(push_unclaimed_, false)) return;
      key.listener.reset();
      if (--client.wait->unwritten == 0) Release(client);
    });
  }
  if (client.wait == nullptr) {
    client.output += kReady;
  } else {
    if (const uint64_t bytes = WaitBytes(request)) {
      client.wait->reservation = std::make_unique<Reservation>(keys_.quota(), bytes);
    }
    observer_.ScheduleReview();
  }
}

absl::Status TcpStore::EnterBarrier(Client& client, absl::string_view key, int64_t world_size) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, Add(key, 1));
  if (count >= world_size) {
    client.output += kReady;
    if (const auto waiters = barriers_.extract(std::string(key))) {
      for (const auto& [link, waiter] : waiters.mapped()) Release(*waiter);
    }
    return absl::OkStatus();
  }
  client.wait = std::make_unique<Wait>(Wait{context_.now, true});
  client.wait->keys.emplace_back().name = std::string(key);
  barriers_[std::string(key)][client.link] = &client;
  observer_.ScheduleReview();
  return absl::OkStatus();
}

void TcpStore::EndWait(Client& client) {
  const std::unique_ptr<Wait> wait = std::move(client.wait);
  if (wait == nullptr || !wait->at_barrier) return;
  const auto barrier = barriers_.find(wait->keys.front().name);
  if (barrier == barriers_.end()) return;
  barrier->second.erase(client.link);
  if (barrier->second.empty()) barriers_.erase(barrier);
}

void TcpStore::Release(Client& client) {
  EndWait(client);
  client.output += kReady;
  client.Flush();
}

void TcpStore::CheckInvariants(Invariants& invariants) const {
  own_keys_.CheckInvariants(invariants);
  unprefixed_keys_.CheckInvariants(invariants);
  uint64_t bytes = 0;
  for (const auto& [key, queue] : queues_) {
    invariants.Require(!queue.empty(), "an empty queue is kept");
    for (const std::string& value : queue) bytes += QueuedBytes(key, value);
  }
  invariants.Require(bytes == queued_bytes_.bytes(),
                     "the queues' reservation differs from their values");
  invariants.AddReservation(queued_bytes_);
  for (const auto& [key, waiters] : barriers_) {
    for (const auto& [link, client] : waiters) {
      invariants.Require(observer_.clients().contains(link) && client->wait != nullptr,
                         "a PyTorch barrier holds a client that does not wait");
    }
  }
}

}  // namespace muster::core::torch
