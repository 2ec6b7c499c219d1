// The operations that change keys. Each applies whole or, if it is refused, changes nothing.
#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "server/core/kv/key_writer.h"
#include "server/core/operations/handlers.h"

namespace muster::core {

namespace {

using KeyNames = absl::InlinedVector<absl::string_view, 1>;
using WriteResult = absl::StatusOr<v1::Reply>;

// Whether the result of a write depends on the key's old value. If it does, the client is warned
// when that value is hidden from it.
enum class OldValue { kMatters, kIgnored };

// Answers the call with the result of `write`, which may change `keys` and no others. A process
// that is left over from an earlier attempt is refused instead.
void WriteKeys(const Operation& operation, const KeyNames& keys, OldValue old_value,
               absl::FunctionRef<WriteResult(KeyWriter&)> write) {
  // With such a row the reply would not be cached, and a resent request would apply twice.
  if (IsReadOnly(operation.whole_request)) {
    return operation.call.Fail(absl::InternalError(
        "this operation writes keys, but its row in proto/operations.h says that it only reads"));
  }
  Job& job = operation.job();
  const KeyView view = job.ViewOf(operation.session());
  if (auto refusal = job.RefuseLateWrite(operation.session(), view, keys)) {
    return operation.call.Fail(*std::move(refusal));
  }
  KeyWriter writer(job.keys(), view);
  if (old_value == OldValue::kMatters) writer.NoteHiddenKeys(keys);
  WriteResult reply = write(writer);
  if (!reply.ok()) return operation.call.Fail(reply.status());
  writer.AddWarning(*reply);
  operation.call.Answer(*std::move(reply));
}

v1::Reply NumberReply(int64_t number) {
  v1::Reply reply;
  reply.set_number(number);
  return reply;
}

}  // namespace

void HandleSet(Operation& operation, v1::SetRequest& request) {
  KeyNames keys;
  for (const v1::Entry& entry : request.entries()) keys.emplace_back(entry.key());
  const OldValue old_value = request.if_absent() ? OldValue::kMatters : OldValue::kIgnored;
  WriteKeys(operation, keys, old_value, [&](KeyWriter& writer) -> WriteResult {
    const auto exists = [&writer](absl::string_view key) { return writer.Find(key) != nullptr; };
    v1::Reply reply;
    reply.set_written(!request.if_absent() || std::none_of(keys.begin(), keys.end(), exists));
    if (!reply.written()) return reply;
    uint64_t growth = 0;
    for (const v1::Entry& entry : request.entries()) {
      growth += request.if_absent() ? writer.Growth(entry.key(), entry.value().size())
                                    : writer.keys().Growth(entry.key(), entry.value().size());
    }
    MUSTER_RETURN_IF_ERROR(writer.CheckFits(growth, /*reply_bytes=*/0));
    for (v1::Entry& entry : *request.mutable_entries()) {
      if (request.if_absent()) writer.KeepIfHidden(entry.key());
      writer.Replace(entry.key(), std::move(*entry.mutable_value()));
    }
    for (const absl::string_view key : keys) writer.keys().Announce(key);
    return reply;
  });
}

void HandleAdd(Operation& operation, v1::AddRequest& request) {
  const std::string& key = request.key();
  const auto refusal = [&](absl::string_view why) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 absl::StrCat("cannot add ", request.delta(), " to key ", Quoted(key), ": ", why))
        .Hint("the key is unchanged; set or delete it to count afresh");
  };
  WriteKeys(operation, {key}, OldValue::kMatters, [&](KeyWriter& writer) -> WriteResult {
    int64_t number = 0;
    if (const std::string* value = writer.Find(key);
        value != nullptr && !absl::SimpleAtoi(*value, &number)) {
      return refusal("its value is not a whole number that fits 64 bits");
    }
    int64_t sum = 0;
    if (__builtin_add_overflow(number, request.delta(), &sum)) {
      return refusal(absl::StrCat("it holds ", number, ", and the sum would overflow 64 bits"));
    }
    MUSTER_RETURN_IF_ERROR(writer.CheckFits(writer.Growth(key, 0), /*reply_bytes=*/0));
    writer.Update(key, [&] { writer.keys().Put(key, absl::StrCat(sum)); });
    return NumberReply(sum);
  });
}

void HandleCompareSet(Operation& operation, v1::CompareSetRequest& request) {
  const std::string& key = request.key();
  WriteKeys(operation, {key}, OldValue::kMatters, [&](KeyWriter& writer) -> WriteResult {
    const std::string* held = writer.Find(key);
    v1::Reply reply;
    reply.set_written(held == nullptr ? !request.has_expected()
                                      : request.has_expected() && *held == request.expected());
    const size_t value_bytes =
        reply.written() || held == nullptr ? request.desired().size() : held->size();
    MUSTER_RETURN_IF_ERROR(
        writer.CheckFits(reply.written() ? writer.Growth(key, value_bytes) : 0, value_bytes));
    if (reply.written()) {
      reply.add_values(request.desired());
      writer.Update(key, [&] { writer.keys().Put(key, std::move(*request.mutable_desired())); });
    } else if (held != nullptr) {
      reply.add_values(*held);
    }
    return reply;
  });
}

void HandleAppend(Operation& operation, v1::AppendRequest& request) {
  const std::string& key = request.key();
  WriteKeys(operation, {key}, OldValue::kMatters, [&](KeyWriter& writer) -> WriteResult {
    if (const std::string* held = writer.Find(key);
        held != nullptr && held->size() + request.value().size() > kValueBytesMax) {
      return Error(
          absl::StatusCode::kResourceExhausted,
          absl::StrCat("cannot append to key ", Quoted(key), ": its value would pass the limit of ",
                       FormatBytes(kValueBytesMax)));
    }
    MUSTER_RETURN_IF_ERROR(
        writer.CheckFits(writer.Growth(key, 0) + request.value().size(), /*reply_bytes=*/0));
    size_t length = 0;
    writer.Update(key, [&] { length = writer.keys().Append(key, request.value()); });
    return NumberReply(static_cast<int64_t>(length));
  });
}

void HandleDelete(Operation& operation, v1::DeleteRequest& request) {
  const KeyNames keys(request.keys().begin(), request.keys().end());
  WriteKeys(operation, keys, OldValue::kIgnored, [&](KeyWriter& writer) -> WriteResult {
    int64_t removed = 0;
    for (const absl::string_view key : keys) removed += writer.keys().Erase(key) ? 1 : 0;
    return NumberReply(removed);
  });
}

}  // namespace muster::core
