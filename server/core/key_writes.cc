#include "server/core/key_writes.h"

#include <algorithm>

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

absl::StatusOr<v1::Reply> Set(KeySpace& keys, v1::SetRequest& request) {
  const auto exists = [&keys](const v1::Entry& entry) { return keys.Find(entry.key()) != nullptr; };
  v1::Reply reply;
  reply.set_written(!request.if_absent() ||
                    std::none_of(request.entries().begin(), request.entries().end(), exists));
  if (!reply.written()) return reply;
  uint64_t growth = 0;
  for (const v1::Entry& entry : request.entries()) {
    growth += keys.Growth(entry.key(), entry.value().size());
  }
  MUSTER_RETURN_IF_ERROR(keys.account().CheckRoom(growth));
  for (v1::Entry& entry : *request.mutable_entries()) {
    keys.Put(entry.key(), std::move(*entry.mutable_value()));
  }
  for (const v1::Entry& entry : request.entries()) keys.Announce(entry.key());
  return reply;
}

absl::StatusOr<v1::Reply> Add(KeySpace& keys, const v1::AddRequest& request) {
  const auto refusal = [&request](absl::string_view why) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 absl::StrCat("cannot add ", request.delta(), " to key ", Quoted(request.key()),
                              ": ", why))
        .Hint("the key is unchanged; set or delete it to count afresh");
  };
  int64_t number = 0;
  if (const std::string* value = keys.Find(request.key());
      value != nullptr && !absl::SimpleAtoi(*value, &number)) {
    return refusal("its value is not a whole number that fits 64 bits");
  }
  int64_t sum = 0;
  if (__builtin_add_overflow(number, request.delta(), &sum)) {
    return refusal(absl::StrCat("it holds ", number, ", and the sum would overflow 64 bits"));
  }
  MUSTER_RETURN_IF_ERROR(keys.account().CheckRoom(keys.Growth(request.key(), 0)));
  keys.Put(request.key(), absl::StrCat(sum));
  keys.Announce(request.key());
  return NumberReply(sum);
}

absl::StatusOr<v1::Reply> CompareSet(KeySpace& keys, v1::CompareSetRequest& request) {
  const std::string* held = keys.Find(request.key());
  v1::Reply reply;
  reply.set_written(held == nullptr ? !request.has_expected()
                                    : request.has_expected() && *held == request.expected());
  // The reply holds the value, and is kept until it is acknowledged.
  const size_t echo = reply.written() || held == nullptr ? request.desired().size() : held->size();
  MUSTER_RETURN_IF_ERROR(keys.account().CheckRoom(std::max<uint64_t>(
      reply.written() ? keys.Growth(request.key(), echo) : 0, echo > kSmallBytes ? echo : 0)));
  if (reply.written()) {
    reply.add_values(request.desired());
    keys.Put(request.key(), std::move(*request.mutable_desired()));
    keys.Announce(request.key());
  } else if (held != nullptr) {
    reply.add_values(*held);
  }
  return reply;
}

absl::StatusOr<v1::Reply> Append(KeySpace& keys, const v1::AppendRequest& request) {
  if (const std::string* held = keys.Find(request.key());
      held != nullptr && held->size() + request.value().size() > kValueBytesMax) {
    return Error(absl::StatusCode::kResourceExhausted,
                 absl::StrCat("cannot append to key ", Quoted(request.key()),
                              ": its value would pass the limit of ", FormatBytes(kValueBytesMax)));
  }
  MUSTER_RETURN_IF_ERROR(
      keys.account().CheckRoom(keys.Growth(request.key(), 0) + request.value().size()));
  const size_t length = keys.Append(request.key(), request.value());
  keys.Announce(request.key());
  return NumberReply(static_cast<int64_t>(length));
}

v1::Reply Delete(KeySpace& keys, const v1::DeleteRequest& request) {
  int64_t removed = 0;
  for (const std::string& key : request.keys()) removed += keys.Erase(key) ? 1 : 0;
  return NumberReply(removed);
}

}  // namespace

absl::StatusOr<v1::Reply> ApplyWrite(KeySpace& keys, v1::Request& request) {
  if (request.has_set()) return Set(keys, *request.mutable_set());
  if (request.has_add()) return Add(keys, request.add());
  if (request.has_compare_set()) return CompareSet(keys, *request.mutable_compare_set());
  if (request.has_append()) return Append(keys, request.append());
  return Delete(keys, request.delete_());
}

}  // namespace muster::core
