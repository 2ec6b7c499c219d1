#include "check/run/store_path.h"

#include <chrono>
#include <future>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/random.h"
#include "check/plan/blocked_nodes.h"
#include "check/run/echo_server.h"
#include "client/credentials.h"

namespace muster::check {
namespace {

constexpr absl::Duration kSecondConnectionTimeout = absl::Seconds(5);
constexpr absl::Duration kLargeMessageTimeout = absl::Seconds(30);
// The large message counts as blocked once this many small ones have overtaken it. They are counted
// instead of the time, so that a store which is busy or paused raises no alarm.
constexpr int kSmallMessagesNeeded = 20;
constexpr std::chrono::milliseconds kSmallMessageInterval(500);

std::string KeyPrefix(const Membership& me, const char* kind) {
  return absl::StrCat(kind, "/", me.run_id, "/", me.attempt, "/");
}

// Returns whether a large value fails to reach `key` and come back, while the store answers
// `member`.
bool IsLargeMessageBlocked(Client& member, const std::string& key, const Credentials& credentials) {
  absl::StatusOr<Client> second = Client::Create(WithCredentials(
      {member.address(), member.job(), kLargeMessageTimeout, [](const std::string& /*text*/) {},
       member.TokenFor(member.job()).value_or("")},
      credentials));
  if (!second.ok() || !second->AwaitStore(kSecondConnectionTimeout).ok()) return false;
  const std::future<void> echo = std::async(std::launch::async, [&] {
    if (!second->Set(key, RandomHex(kEchoBytes)).ok()) return;
    second->Get(key).IgnoreError();
    second->Delete({key}).IgnoreError();
  });
  int answers = 0;
  while (answers < kSmallMessagesNeeded &&
         echo.wait_for(kSmallMessageInterval) == std::future_status::timeout) {
    const absl::Status small = member.Wait({key}, absl::ZeroDuration());
    if (absl::IsCancelled(small)) break;
    if (small.ok() || absl::IsDeadlineExceeded(small)) ++answers;
  }
  second->Close();
  return answers == kSmallMessagesNeeded;
}

}  // namespace

absl::Status TestPathToStore(Client& member, const Membership& me, const Inventory& identity,
                             const Credentials& credentials) {
  if (me.node_count == 1 || IsOnStoresHost(identity)) return absl::OkStatus();
  const std::string key = absl::StrCat(KeyPrefix(me, "large"), me.node_rank);
  if (!IsLargeMessageBlocked(member, key, credentials)) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(member.Delete({key}).status());
  MUSTER_RETURN_IF_ERROR(member.Set(absl::StrCat(KeyPrefix(me, "blocked"), me.node_rank),
                                    identity.SerializeAsString()));
  // This exits as for a store that cannot be reached, but kUnavailable would make callers retry.
  return WithExitCode(
      Failure(absl::StrCat("small packets pass between this node and the store at ",
                           member.active_address(), ", but large ones do not"))
          .Note(
              "this node has left the check; if all the others have too, suspect the store's host")
          .Hint(kMtuHint),
      ExitCode(absl::UnavailableError("")));
}

absl::StatusOr<std::map<int, Inventory>> FetchBlockedNodes(Client& member, const Membership& me) {
  std::map<int, Inventory> blocked;
  const std::string prefix = KeyPrefix(me, "blocked");
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> keys, member.List(prefix));
  if (keys.empty()) return blocked;
  MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> values, member.MultiGet(keys));
  for (size_t i = 0; i < keys.size(); ++i) {
    int node = 0;
    Inventory identity;
    if (absl::SimpleAtoi(keys[i].substr(prefix.size()), &node) &&
        identity.ParseFromString(values[i])) {
      blocked[node] = std::move(identity);
    }
  }
  return blocked;
}

}  // namespace muster::check
