#include "base/identify_listener.h"

#include <poll.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/crypto.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster {
namespace {

constexpr size_t kShownBytes = 40;
// In the order of ReplicaRole::Kind.
constexpr std::array<absl::string_view, 4> kRoleNames = {"none", "active", "standby",
                                                         "without-etcd"};

// Returns the value of the header `name` in an HTTP reply, or "" if it is absent.
std::string Header(absl::string_view reply, absl::string_view name) {
  for (const absl::string_view line : absl::StrSplit(reply, "\r\n")) {
    if (line.empty()) break;
    if (absl::StartsWithIgnoreCase(line, absl::StrCat(name, ":"))) {
      return Printable(absl::StripAsciiWhitespace(line.substr(name.size() + 1)));
    }
  }
  return "";
}

}  // namespace

ReplicaRole ReplicaRole::Parse(absl::string_view text) {
  const std::vector<absl::string_view> words = absl::StrSplit(text, ' ');
  const auto* const name = std::ranges::find(kRoleNames, words[0]);
  ReplicaRole role = {static_cast<Kind>(name - kRoleNames.begin())};
  const bool is_role = name != kRoleNames.end() && words.size() >= 3 &&
                       absl::SimpleAtoi(words[1], &role.prefix_id) &&
                       absl::SimpleAtoi(words[2], &role.term);
  return is_role ? role : ReplicaRole();
}

std::string ReplicaRole::ToString() const {
  return absl::StrCat(kRoleNames.at(static_cast<size_t>(kind)), " ", prefix_id, " ", term);
}

absl::StatusOr<std::string> DigestOfJob(const std::string& job) {
  MUSTER_ASSIGN_OR_RETURN(const std::string digest, Sha256({job}));
  return absl::BytesToHexString(digest);
}

Identity Identify(const Ip& ip, uint16_t port, const Deadline& deadline) {
  const SocketResult socket = Connect(ip, port, deadline);
  if (socket.error != 0) return {Identity::Kind::kGone, ErrnoText(socket.error), socket.error};
  const int fd = socket.fd.get();
  SendAll(fd, kIdentifyRequest, deadline);
  if (!AwaitReady(fd, POLLIN, deadline)) return {Identity::Kind::kSilent, "it says nothing"};
  return ClassifyReply(ReceiveUpTo(fd, kIdentifyReplyBytes, deadline));
}

Identity ClassifyReply(const std::string& reply) {
  if (reply.empty())
    return {Identity::Kind::kOther, "it hangs up without a word, as PyTorch's own store does"};
  if (absl::StartsWith(reply, "HTTP/")) {
    if (std::string store = Header(reply, kIdentityHeader); !store.empty()) {
      return {.kind = Identity::Kind::kStore,
              .description = store,
              .store_identity = store,
              .tls = Header(reply, kTlsHeader),
              .reached_connection_limit = Header(reply, kFullHeader),
              .job_digest = Header(reply, kJobHeader),
              .role = ReplicaRole::Parse(Header(reply, kRoleHeader))};
    }
    const std::string server = Header(reply, "Server");
    return {Identity::Kind::kOther,
            absl::StrCat("it speaks HTTP", server.empty() ? "" : " (" + server + ")")};
  }
  constexpr char kSettingsFrame = 4;
  if (reply.size() > 3 && reply[0] == 0 && reply[3] == kSettingsFrame) {
    return {Identity::Kind::kOther, "it speaks HTTP/2, so it may be another gRPC service"};
  }
  return {Identity::Kind::kOther,
          "it says " + Quoted(absl::StripAsciiWhitespace(reply.substr(0, kShownBytes)))};
}

}  // namespace muster
