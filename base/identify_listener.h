// Finds out whether the program that listens on a port is a muster store, with one HTTP request.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <cstdint>
#include <string>

#include "base/address.h"
#include "base/socket.h"

namespace muster {

// The headers of a store's reply to /healthz. This one is always there, and holds a line that
// describes the store.
inline constexpr absl::string_view kIdentityHeader = "Muster-Store";
// "on" or "mutual", if the store uses TLS.
inline constexpr absl::string_view kTlsHeader = "Muster-Tls";
// The store's limit on connections, if it has reached that limit.
inline constexpr absl::string_view kFullHeader = "Muster-Full";
// DigestOfJob() of the job's name, if one of a job's nodes hosts the store.
inline constexpr absl::string_view kJobHeader = "Muster-Job";
// ReplicaRole::ToString(), if the store is one of several on etcd.
inline constexpr absl::string_view kRoleHeader = "Muster-Role";

// What a store on etcd tells anyone about its role.
struct ReplicaRole {
  enum class Kind { kNone, kActive, kStandby, kWithoutEtcd };

  // Text that is not a role gives kNone.
  static ReplicaRole Parse(absl::string_view text);
  std::string ToString() const;

  Kind kind = Kind::kNone;
  // Replication.prefix_id, or zero if it is not known yet.
  uint64_t prefix_id = 0;
  // The term of the active store's commits.
  uint64_t term = 0;
};

// What Identify() found on a port.
struct Identity {
  enum class Kind {
    kGone,    // Connecting failed.
    kSilent,  // The connection opened, but no reply came in time.
    kStore,   // A muster store replied.
    kOther    // Another program replied, or closed the connection.
  };

  // Returns whether this is the store whose Server::identity() is `identity`. That string is
  // compared whole and never parsed, so a store of any release is recognised.
  bool IsStore(absl::string_view identity) const {
    return kind == Kind::kStore && store_identity == identity;
  }

  Kind kind = Kind::kGone;
  // For messages only: the store's own line, or what the other program did, such as "it speaks HTTP
  // (nginx)".
  std::string description;
  // For kGone, the errno value with which connecting failed.
  int connect_error = 0;
  // For kStore, the values of the headers above. One that was absent is empty.
  std::string store_identity = {};
  std::string tls = {};
  std::string reached_connection_limit = {};
  std::string job_digest = {};
  ReplicaRole role = {};
};

// Returns the SHA-256 of a job's name in hexadecimal. It lets the job's nodes recognise their store
// without the store showing the name to anyone who asks.
absl::StatusOr<std::string> DigestOfJob(const std::string& job);

// Connects to the port, requests /healthz and classifies the reply. Blocks until `deadline` at
// most.
Identity Identify(const Ip& ip, uint16_t port, const Deadline& deadline);

// These are the parts of Identify(), for a caller that asks several listeners at once. It sends the
// request, and reads until the connection ends or it has that many bytes.
inline constexpr absl::string_view kIdentifyRequest = "GET /healthz HTTP/1.0\r\n\r\n";
inline constexpr size_t kIdentifyReplyBytes = 2048;
Identity ClassifyReply(const std::string& reply);

}  // namespace muster
