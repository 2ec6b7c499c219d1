#include "server/etcd/layout.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/message_text.h"
#include "base/random.h"
#include "server/storage/storage.h"

namespace muster::etcd {
namespace {

constexpr absl::string_view kFormatText = "muster state, format ";

std::string FormatKey(const Url& url) { return url.prefix + "/control/format"; }

// Returns a request for the keys that start with `folder` and a slash. "0" is the next character.
api::RangeRequest KeysUnder(const std::string& folder) {
  api::RangeRequest request;
  request.set_key(folder + "/");
  request.set_end(folder + "0");
  return request;
}

absl::Status HoldsSomethingElse(const Url& url, const std::string& key) {
  return Refusal(url, "that prefix holds something else")
      .Note("it has the key " + Quoted(key))
      .Hint("nothing was changed; give the store a prefix of its own");
}

absl::Status CheckFormat(const Url& url, absl::string_view text) {
  int format = 0;
  if (!absl::ConsumePrefix(&text, kFormatText) || !absl::SimpleAtoi(text, &format)) {
    return HoldsSomethingElse(url, FormatKey(url));
  }
  if (format <= kStateFormat) return absl::OkStatus();
  return Refusal(url, "a newer muster has used it")
      .Note(absl::StrCat("it has format ", format, ", and this muster knows ", kStateFormat))
      .Hint("nothing was changed; run the newer muster, or name another prefix");
}

// Fails if the prefix had any key at `revision`.
absl::Status CheckUnused(Client& client, int64_t revision, const Deadline& deadline) {
  api::RangeRequest request = KeysUnder(client.url().prefix);
  request.set_revision(revision);
  request.set_limit(1);
  request.set_keys_only(true);
  MUSTER_ASSIGN_OR_RETURN(const api::RangeResponse any, client.Range(request, deadline));
  return any.found().empty() ? absl::OkStatus()
                             : HoldsSomethingElse(client.url(), any.found(0).key());
}

}  // namespace

std::string ActiveKey(const Url& url) { return url.prefix + "/control/active"; }

std::string HeadKey(const Url& url) { return url.prefix + "/control/head"; }

std::string StoreKey(const Url& url, int64_t lease) {
  return absl::StrFormat("%s/control/store/%016x", url.prefix, lease);
}

std::string PieceKey(const Url& url, uint64_t entry, uint32_t piece) {
  return absl::StrFormat("%s/log/%016d/%04d", url.prefix, entry, piece);
}

std::string LogEnd(const Url& url) { return url.prefix + "/log/:"; }

absl::StatusOr<Control> ReadControl(Client& client, const Deadline& deadline) {
  const Url& url = client.url();
  MUSTER_ASSIGN_OR_RETURN(const api::RangeResponse keys,
                          client.Range(KeysUnder(url.prefix + "/control"), deadline));
  Control control;
  control.revision = keys.header().revision();
  const auto format = std::ranges::find(keys.found(), FormatKey(url), &api::KeyValue::key);
  if (format == keys.found().end()) {
    MUSTER_RETURN_IF_ERROR(CheckUnused(client, control.revision, deadline));
    return control;
  }
  MUSTER_RETURN_IF_ERROR(CheckFormat(url, format->value()));
  for (const api::KeyValue& found : keys.found()) {
    google::protobuf::Message* message = nullptr;
    if (found.key() == HeadKey(url)) {
      message = &control.head;
    } else if (found.key() == ActiveKey(url)) {
      message = &control.active.emplace();
    } else if (found.key().starts_with(url.prefix + "/control/store/")) {
      message = &control.stores.emplace_back();
    }
    if (message != nullptr && !message->ParseFromString(found.value())) {
      return Damaged(url, absl::StrCat("the key ", Quoted(found.key()), " cannot be decoded"));
    }
  }
  if (control.head.first() == 0) {
    return Damaged(url, absl::StrCat("the key ", Quoted(HeadKey(url)), " is missing or empty"));
  }
  control.exists = true;
  return control;
}

absl::Status CreateState(Client& client, const Deadline& deadline) {
  const Url& url = client.url();
  const api::RangeRequest all = KeysUnder(url.prefix);
  Head head;
  head.set_first(1);
  head.set_prefix_id(RandomId());
  api::TxnRequest txn;
  RequireAbsent(txn, all.key(), all.end());
  AddPut(txn, FormatKey(url), absl::StrCat(kFormatText, kStateFormat));
  AddPut(txn, HeadKey(url), head.SerializeAsString());
  return client.Txn(txn, deadline).status();
}

Error Refusal(const Url& url, absl::string_view why) {
  return {absl::StatusCode::kFailedPrecondition,
          absl::StrCat("cannot use the state in ", url.ToString(), ": ", why)};
}

absl::Status Damaged(const Url& url, absl::string_view cause) {
  return Refusal(url, "what it holds is damaged")
      .Note(Printable(cause))
      .Hint(
          "its records were not changed; restore a backup, or name another prefix to start empty");
}

void RequireValue(api::TxnRequest& txn, std::string key, std::string value) {
  api::TxnRequest::Condition& condition = *txn.add_conditions();
  condition.set_target(api::TxnRequest::Condition::VALUE);
  condition.set_key(std::move(key));
  condition.set_value(std::move(value));
}

void RequireAbsent(api::TxnRequest& txn, std::string key, std::string end) {
  api::TxnRequest::Condition& condition = *txn.add_conditions();
  condition.set_key(std::move(key));
  condition.set_end(std::move(end));
  condition.set_version(0);
}

void AddPut(api::TxnRequest& txn, std::string key, std::string value, int64_t lease) {
  api::TxnRequest::Put& put = *txn.add_operations()->mutable_put();
  put.set_key(std::move(key));
  put.set_value(std::move(value));
  put.set_lease(lease);
}

void AddDelete(api::TxnRequest& txn, std::string key, std::string end) {
  api::TxnRequest::Delete& erase = *txn.add_operations()->mutable_erase();
  erase.set_key(std::move(key));
  erase.set_end(std::move(end));
}

}  // namespace muster::etcd
