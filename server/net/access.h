// Who may use a store. docs/security.md states the rules. Belongs to the loop's thread.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/address.h"

namespace muster::net {

// The ranges that are not routed on the internet.
const std::vector<Subnet>& PrivateSubnets();

// Hears of a caller that was refused.
using OnStranger = std::function<void(const Ip& peer, const absl::Status& refusal)>;

class Access {
 public:
  struct Rules {
    // Unset means the private ranges, unless callers must prove themselves.
    std::optional<std::vector<Subnet>> allow = std::nullopt;
    // A scheduler's hosts, which count as the private ranges do.
    std::vector<Subnet> neighbours = {};
    std::string token = {};
    bool tls = false;
    bool client_certificates = false;
  };

  explicit Access(const Rules& rules);

  // Each error tells the caller what would get it in. `authorization` is the value of that header.
  absl::Status CheckGrpc(const Ip& peer, bool encrypted, absl::string_view authorization) const;
  absl::Status CheckHttp(const Ip& peer, absl::string_view authorization) const;
  absl::Status CheckTorch(const Ip& peer) const;
  // Whether `peer` would get in if nothing had to be proved.
  bool IsNear(const Ip& peer) const;
  bool has_tls() const { return tls_; }
  bool has_token() const { return token_digest_.has_value(); }

  // Counts the sessions that have got in from `peer`, and so vouch for it.
  void CountSession(const Ip& peer, int change);

 private:
  using Digest = std::array<unsigned char, 32>;

  static Digest DigestOf(absl::string_view token);
  bool wants_proof() const { return has_token() || client_certificates_; }
  bool IsThisHost(const Ip& peer) const;
  // A process here may call from any of this host's addresses, so they count as one.
  Ip HostOf(const Ip& peer) const { return IsThisHost(peer) ? Ip::Loopback() : peer; }
  absl::Status CheckToken(absl::string_view authorization) const;

  std::vector<Ip> own_;
  std::vector<Subnet> named_;
  std::vector<Subnet> near_;
  // Digests have one length, so comparing them gives away neither the token nor its length.
  std::optional<Digest> token_digest_;
  bool tls_;
  bool client_certificates_;
  std::map<Ip, int> sessions_;
};

}  // namespace muster::net
