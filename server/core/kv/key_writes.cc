#include "server/core/kv/key_writes.h"

#include <algorithm>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace muster::core {
namespace {

v1::Reply NumberReply(int64_t number) {
  v1::Reply reply;
  reply.set_number(number);
  return reply;
}

std::string KeptName(const KeySpace& keys, absl::string_view key) {
  return absl::StrCat("muster/earlier/", keys.WriterOf(key), "/", key);
}

class KeyWriter {
 public:
  KeyWriter(KeySpace& keys, const KeyView& view) : keys_(keys), view_(view) {}

  absl::StatusOr<v1::Reply> Set(v1::SetRequest& request) {
    const auto exists = [this](const v1::Entry& entry) { return Find(entry.key()) != nullptr; };
    v1::Reply reply;
    reply.set_written(!request.if_absent() ||
                      std::none_of(request.entries().begin(), request.entries().end(), exists));
    if (!reply.written()) return reply;
    uint64_t growth = 0;
    for (const v1::Entry& entry : request.entries()) {
      growth += request.if_absent() ? Growth(entry.key(), entry.value().size())
                                    : keys_.Growth(entry.key(), entry.value().size());
    }
    MUSTER_RETURN_IF_ERROR(keys_.quota().CheckFits(growth));
    for (v1::Entry& entry : *request.mutable_entries()) {
      if (request.if_absent()) KeepHidden(entry.key());
      keys_.Put(entry.key(), std::move(*entry.mutable_value()));
      keys_.SetWriter(entry.key(), view_.attempt);
    }
    for (const v1::Entry& entry : request.entries()) keys_.Announce(entry.key());
    return reply;
  }

  absl::StatusOr<v1::Reply> Add(const v1::AddRequest& request) {
    const auto refusal = [&request](absl::string_view why) {
      return Error(absl::StatusCode::kFailedPrecondition,
                   absl::StrCat("cannot add ", request.delta(), " to key ", Quoted(request.key()),
                                ": ", why))
          .Hint("the key is unchanged; set or delete it to count afresh");
    };
    int64_t number = 0;
    if (const std::string* value = Find(request.key());
        value != nullptr && !absl::SimpleAtoi(*value, &number)) {
      return refusal("its value is not a whole number that fits 64 bits");
    }
    int64_t sum = 0;
    if (__builtin_add_overflow(number, request.delta(), &sum)) {
      return refusal(absl::StrCat("it holds ", number, ", and the sum would overflow 64 bits"));
    }
    MUSTER_RETURN_IF_ERROR(keys_.quota().CheckFits(Growth(request.key(), 0)));
    Update(request.key(), [&] { keys_.Put(request.key(), absl::StrCat(sum)); });
    return NumberReply(sum);
  }

  absl::StatusOr<v1::Reply> CompareSet(v1::CompareSetRequest& request) {
    const std::string* held = Find(request.key());
    v1::Reply reply;
    reply.set_written(held == nullptr ? !request.has_expected()
                                      : request.has_expected() && *held == request.expected());
    // The reply holds the value, and is kept until it is acknowledged.
    const size_t echo =
        reply.written() || held == nullptr ? request.desired().size() : held->size();
    MUSTER_RETURN_IF_ERROR(keys_.quota().CheckFits(std::max<uint64_t>(
        reply.written() ? Growth(request.key(), echo) : 0, echo > kSmallBytes ? echo : 0)));
    if (reply.written()) {
      reply.add_values(request.desired());
      Update(request.key(),
             [&] { keys_.Put(request.key(), std::move(*request.mutable_desired())); });
    } else if (held != nullptr) {
      reply.add_values(*held);
    }
    return reply;
  }

  absl::StatusOr<v1::Reply> Append(const v1::AppendRequest& request) {
    if (const std::string* held = Find(request.key());
        held != nullptr && held->size() + request.value().size() > kValueBytesMax) {
      return Error(
          absl::StatusCode::kResourceExhausted,
          absl::StrCat("cannot append to key ", Quoted(request.key()),
                       ": its value would pass the limit of ", FormatBytes(kValueBytesMax)));
    }
    MUSTER_RETURN_IF_ERROR(
        keys_.quota().CheckFits(Growth(request.key(), 0) + request.value().size()));
    size_t length = 0;
    Update(request.key(), [&] { length = keys_.Append(request.key(), request.value()); });
    return NumberReply(static_cast<int64_t>(length));
  }

 private:
  const std::string* Find(absl::string_view key) const { return view_.Find(keys_, key); }

  // As KeySpace::Growth(), for a write that keeps a hidden value.
  uint64_t Growth(absl::string_view key, size_t value_bytes) const {
    return view_.Hides(keys_, key) ? kKeyOverheadBytes + KeptName(keys_, key).size() + value_bytes
                                   : keys_.Growth(key, value_bytes);
  }

  void KeepHidden(absl::string_view key) {
    if (!view_.Hides(keys_, key)) return;
    const std::string cached = KeptName(keys_, key);
    const std::string writer(keys_.WriterOf(key));
    keys_.Put(cached, *keys_.Find(key));
    keys_.SetWriter(cached, writer);
    keys_.Erase(key);
  }

  // Runs `change`, which builds on the key's value. A key from outside stays one, so that a counter
  // or a log that the user started goes on through restarts.
  template <typename Change>
  void Update(absl::string_view key, Change change) {
    const bool claims =
        !view_.attempt.empty() && (keys_.Find(key) == nullptr || !keys_.WriterOf(key).empty());
    KeepHidden(key);
    change();
    if (claims) keys_.SetWriter(key, view_.attempt);
    keys_.Announce(key);
  }

  KeySpace& keys_;
  const KeyView& view_;
};

v1::Reply Delete(KeySpace& keys, const v1::DeleteRequest& request) {
  int64_t removed = 0;
  for (const std::string& key : request.keys()) removed += keys.Erase(key) ? 1 : 0;
  return NumberReply(removed);
}

absl::StatusOr<v1::Reply> Apply(KeyWriter writer, v1::Request& request) {
  if (request.has_set()) return writer.Set(*request.mutable_set());
  if (request.has_add()) return writer.Add(request.add());
  if (request.has_compare_set()) return writer.CompareSet(*request.mutable_compare_set());
  return writer.Append(request.append());
}

}  // namespace

std::vector<absl::string_view> KeysWrittenBy(const v1::Request& request) {
  if (request.has_add()) return {request.add().key()};
  if (request.has_compare_set()) return {request.compare_set().key()};
  if (request.has_append()) return {request.append().key()};
  std::vector<absl::string_view> keys(request.delete_().keys().begin(),
                                      request.delete_().keys().end());
  for (const v1::Entry& entry : request.set().entries()) keys.emplace_back(entry.key());
  return keys;
}

absl::StatusOr<v1::Reply> ApplyWrite(KeySpace& keys, const KeyView& view, v1::Request& request) {
  if (request.has_delete_()) return Delete(keys, request.delete_());
  std::optional<v1::Problem> warning;
  std::string cached;
  // A plain set replaces a value whoever wrote it, so nothing about it needs to be said.
  if (!view.attempt.empty() && (!request.has_set() || request.set().if_absent())) {
    for (const absl::string_view key : KeysWrittenBy(request)) {
      if (warning || !view.Hides(keys, key)) continue;
      warning = ExplainHiddenKey(keys, key);
      cached = KeptName(keys, key);
    }
  }
  MUSTER_ASSIGN_OR_RETURN(v1::Reply reply, Apply({keys, view}, request));
  if (!warning) return reply;
  if (keys.Find(cached) != nullptr)
    warning->add_notes("its value is kept in key " + Quoted(cached));
  *reply.mutable_warning() = *std::move(warning);
  return reply;
}

}  // namespace muster::core
