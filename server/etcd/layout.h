// The keys that stores keep in etcd. etcd_values.proto describes their values.
//
//   PREFIX/control/active         Candidate: the active store, under its lease
//   PREFIX/control/format         "muster state, format 3"
//   PREFIX/control/head           Head: which entries are committed
//   PREFIX/control/store/LEASE    Candidate: each running store, under its lease
//   PREFIX/log/ENTRY/PIECE        Piece: the entries, with both numbers padded with zeros
//
// A store reads and writes no key outside PREFIX/.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "server/etcd/client.h"
#include "server/etcd/etcd_values.pb.h"

namespace muster::etcd {

std::string ActiveKey(const Url& url);
std::string HeadKey(const Url& url);
std::string StoreKey(const Url& url, int64_t lease);
std::string PieceKey(const Url& url, uint64_t entry, uint32_t piece = 0);
// Returns a key that follows those of all pieces.
std::string LogEnd(const Url& url);

// The keys under PREFIX/control/, at one revision.
struct Control {
  int64_t revision = 0;
  // False if the prefix has no state yet. The rest is then empty.
  bool exists = false;
  Head head;
  std::optional<Candidate> active;
  std::vector<Candidate> stores;
};

// Fails with kFailedPrecondition if the prefix holds something else, a newer format, or damaged
// keys.
absl::StatusOr<Control> ReadControl(Client& client, const Deadline& deadline);
// Makes an empty state, unless the prefix has any key by then.
absl::Status CreateState(Client& client, const Deadline& deadline);

// These return the error "cannot use the state in URL: ...".
Error Refusal(const Url& url, absl::string_view why);
absl::Status Damaged(const Url& url, absl::string_view cause);

// These add to a transaction.
void RequireValue(api::TxnRequest& txn, std::string key, std::string value);
void RequireAbsent(api::TxnRequest& txn, std::string key, std::string end = "");
void AddPut(api::TxnRequest& txn, std::string key, std::string value, int64_t lease = 0);
void AddDelete(api::TxnRequest& txn, std::string key, std::string end);

}  // namespace muster::etcd
