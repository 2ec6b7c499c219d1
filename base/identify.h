// Asks whatever listens on a port who it is, with one HTTP request.
#pragma once

#include <cstdint>
#include <string>

#include "base/address.h"
#include "base/socket.h"

namespace muster {

// A store's /healthz reply carries a line about the store under this header.
inline constexpr absl::string_view kIdentityHeader = "Muster-Store";
// And, where they apply: "on" or "mutual"; the limit on connections that it has reached; and
// DigestOfJob() of the job whose node hosts it.
inline constexpr absl::string_view kTlsHeader = "Muster-Tls";
inline constexpr absl::string_view kFullHeader = "Muster-Full";
inline constexpr absl::string_view kJobHeader = "Muster-Job";

struct Identity {
  enum class Kind { kGone, kSilent, kStore, kOther };

  // Returns whether this is the store whose Server::identity() is `identity`. That string is
  // compared whole and never parsed, so a store of any release is recognised.
  bool IsStore(absl::string_view identity) const {
    return kind == Kind::kStore && store_identity == identity;
  }

  Kind kind = Kind::kGone;
  // For messages only: the store's own line, or what the other program did, such as "it speaks HTTP
  // (nginx)".
  std::string description;
  // For kGone: the errno value with which connecting failed.
  int connect_error = 0;
  // A store's headers. Empty where absent.
  std::string store_identity = {};
  std::string tls = {};
  std::string full = {};
  std::string job_digest = {};
};

// Lets a job's nodes recognise its store, and tells nobody else the job's name.
absl::StatusOr<std::string> DigestOfJob(const std::string& job);

Identity Identify(const Ip& ip, uint16_t port, const Deadline& deadline);

}  // namespace muster
