// Who may use a store, and for what. docs/security.md states the rules. Belongs to the loop's
// thread.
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

// Hears of a caller that was refused.
using OnStranger = std::function<void(const Ip& peer, const absl::Status& refusal)>;

class Access {
 public:
  struct Rules {
    // Each of these, and each job's token that is derived from one, gets its holder in.
    std::vector<Token> tokens = {};
    // If this is set, neither an allowed address nor a certificate takes a token's place.
    bool token_required = false;
    std::vector<Subnet> allow = {};
    bool tls = false;
    bool client_certificates = false;
    // For a store that a node hosts: its job, and who may ask to join that without a token. The
    // function may be empty.
    std::string owner_job = {};
    std::function<bool(const Ip&)> may_apply = nullptr;
  };
  struct Admission {
    core::Rights rights;
    // Set if the client has proved that it has a token.
    std::optional<Signer> signer;
  };

  explicit Access(Rules rules);

  // Each error tells the caller what would get it in.
  absl::Status CheckEncrypted(bool encrypted) const;
  // `authorization` is the value of that header.
  absl::StatusOr<core::Rights> CheckGrpc(const Ip& peer, absl::string_view authorization) const;
  // `hello` is the encoded request that holds `login`.
  absl::StatusOr<Admission> CheckLogin(const Ip& peer, const std::string& challenge,
                                       const v1::Login& login, const grpc::ByteBuffer& hello) const;
  absl::StatusOr<core::Rights> CheckHttp(const Ip& peer, const HttpRequest& request) const;

  // As in core::PortTable. It is empty for a caller on this host whose socket has closed.
  std::string OriginOf(int fd, const SocketAddress& peer);
  // Whether the caller may use PyTorch's protocol on any job's port.
  bool AdmitsTorch(const Ip& peer, const std::string& origin) const;
  // For a launcher's workers. Replaces those of an earlier call.
  void AdmitWorkers(const std::vector<Ip>& hosts, const std::vector<uid_t>& users);
  // Counts the sessions that have got in. `muster://` opens PyTorch's connection beside one.
  void CountSession(const std::string& origin, int change);
  bool HasSession(const std::string& origin) const { return sessions_.contains(origin); }

  // Whether the caller may learn the store's version, pid and id.
  bool MayIdentify(const Ip& peer, const HttpRequest& request) const;
  bool IsThisHost(const Ip& peer) const;
  bool has_tls() const { return rules_.tls; }

 private:
  // This store's tokens for `job`, which is empty for the owner's.
  std::vector<Token> TokensFor(const std::string& job) const;
  std::optional<core::Rights> CheckToken(const std::string& text) const;
  bool AdmitsWithoutToken(const Ip& peer, bool has_certificate) const;
  absl::Status Refusal(const Ip& peer, bool gave_token, bool applies) const;

  const Rules rules_;
  const std::string owner_;
  std::vector<Ip> own_addresses_;
  SocketOwners socket_owners_;
  // By origin.
  std::set<std::string> workers_;
  std::map<std::string, int> sessions_;
};

}  // namespace muster::net
