// Authenticates the callers of every protocol, and decides what rights each one gets. The core then
// enforces those rights. docs/security.md states the rules.
//
// The Server owns the AccessControl. Only the event loop's callbacks may call it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/token.h"
#include "muster/v1/store.pb.h"
#include "proto/signer.h"
#include "server/core/common/rights.h"
#include "server/net/http_message.h"
#include "server/net/socket_table.h"

namespace muster::net {

// Called for each caller that is refused, so that the refusal can be logged.
using OnRefusal = std::function<void(const Ip& peer, const absl::Status& refusal)>;

class AccessControl {
 public:
  struct Rules {
    // A caller is admitted with one of these tokens, or with a job's token derived from one.
    std::vector<Token> tokens = {};
    // If this is set, neither an allowed address nor a client certificate can replace a token.
    bool token_required = false;
    std::vector<Subnet> allow = {};
    bool tls = false;
    bool client_certificates = false;
    // For a store that a node hosts: that node's job, and a function that returns whether a host
    // may ask to join it without a token, unless one is required. The function may be empty.
    std::string owner_job = {};
    std::function<bool(const Ip&)> may_apply = nullptr;
  };
  struct Admission {
    core::Rights rights;
    // Signs and verifies the session's messages. Set only if the client proved that it has a token.
    std::optional<Signer> signer;
  };

  explicit AccessControl(Rules rules);

  // Each of the Check functions fails with an error that tells the caller how to get access.
  //
  // Refuses an unencrypted call if the store uses TLS.
  absl::Status CheckEncrypted(bool encrypted) const;
  // Returns the rights of a gRPC caller that does not log in. `authorization` is the value of its
  // header of that name.
  absl::StatusOr<core::Rights> CheckGrpc(const Ip& peer, absl::string_view authorization) const;
  // Checks a session's answer to `challenge`. `hello` is the encoded request that holds `login`,
  // whose signature is verified.
  absl::StatusOr<Admission> CheckLogin(const Ip& peer, const std::string& challenge,
                                       const v1::Login& login, const grpc::ByteBuffer& hello) const;
  absl::StatusOr<core::Rights> CheckHttp(const Ip& peer, const HttpRequest& request) const;

  // Returns the caller's origin, by which TCPStore clients are admitted (see core::PortTable): its
  // IP address if it is on another host, and "uid N" if it is on this one. Returns "" for a caller
  // on this host whose socket has closed.
  std::string OriginOf(int fd, const SocketAddress& peer);
  // Returns whether the caller may use the TCPStore protocol on the port of any job.
  bool AdmitsTcpStoreClient(const Ip& peer, const std::string& origin) const;
  // Lets a launcher's workers on those hosts, or of those local users, use the TCPStore protocol.
  // This replaces the workers of an earlier call.
  void AdmitWorkers(const std::vector<Ip>& hosts, const std::vector<uid_t>& users);
  // Adds `change` to the number of admitted sessions from `origin`. PyTorch's `muster://` opens a
  // TCPStore connection beside its session, so an origin with a session may connect.
  void CountSession(const std::string& origin, int change);
  bool HasSession(const std::string& origin) const { return sessions_by_origin_.contains(origin); }

  // Returns whether the caller may learn the store's version, pid and id.
  bool MayIdentify(const Ip& peer, const HttpRequest& request) const;
  bool IsThisHost(const Ip& peer) const;
  bool has_tls() const { return rules_.tls; }

 private:
  // Returns the tokens that are valid for `job`. An empty `job` asks for the owner's tokens.
  std::vector<Token> TokensFor(const std::string& job) const;
  std::optional<core::Rights> CheckToken(const std::string& text) const;
  bool AdmitsWithoutToken(const Ip& peer, bool has_certificate) const;
  absl::Status Refusal(const Ip& peer, bool gave_token, bool asks_to_join) const;

  const Rules rules_;
  const std::string owner_origin_;
  std::vector<Ip> own_addresses_;
  SocketOwners socket_owners_;
  std::set<std::string> worker_origins_;
  std::map<std::string, int> sessions_by_origin_;
};

}  // namespace muster::net
