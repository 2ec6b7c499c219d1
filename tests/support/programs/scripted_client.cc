// `scripted_client` is a C++ client that tests drive over a pipe. Each line of input is a call:
//   {"call": "barrier", "name": "init", "timeout": 5}
// Each line of output is the answer to one call, in one of two forms:
//   {"result": ...}
//   {"error": KIND, "text": ..., "missing": [RANK...]}
// Progress goes to stderr. At the end of its input, the client exits cleanly.
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "muster/client.h"

namespace muster {
namespace {

using nlohmann::json;
using Strings = std::vector<std::string>;

template <typename T>
std::optional<T> Optional(const json& call, const char* name) {
  return call.contains(name) && !call[name].is_null() ? std::optional(call[name].get<T>())
                                                      : std::nullopt;
}

Timeout TimeoutOf(const json& call) {
  const auto seconds = Optional<double>(call, "timeout");
  return seconds ? Timeout(absl::Seconds(*seconds)) : std::nullopt;
}

template <typename T>
json Encode(const T& value) {
  return value;
}
json Encode(const CompareSetResult& result) {
  return json::array({result.written, result.value ? json(*result.value) : json()});
}
json Encode(const Membership& me) {
  return {{"rank", me.rank},
          {"world_size", me.world_size},
          {"local_rank", me.local_rank},
          {"local_world_size", me.local_world_size},
          {"node_rank", me.node_rank},
          {"node_count", me.node_count},
          {"attempt", me.attempt},
          {"run_id", me.run_id},
          {"restart_count", me.restart_count},
          {"leader_addresses", me.leader_addresses}};
}
json Encode(const AttemptState& state) {
  return {{"cause", state.ending ? json(state.ending->cause) : json()}, {"queued", state.queued}};
}

absl::StatusOr<json> Result(const absl::Status& status) {
  if (!status.ok()) return status;
  return json();
}
template <typename T>
absl::StatusOr<json> Result(const absl::StatusOr<T>& result) {
  if (!result.ok()) return result.status();
  return Encode(*result);
}

absl::StatusOr<json> PerformOnKeys(Client& client, const std::string& name, const json& call) {
  const std::string key = call.value("key", "");
  const std::string value = call.value("value", "");
  const Strings keys = call.value("keys", Strings());
  if (name == "set") return Result(client.Set(key, value));
  if (name == "set_if_absent") return Result(client.SetIfAbsent(key, value));
  if (name == "multi_set") {
    const auto entries = call["entries"].get<std::map<std::string, std::string>>();
    return Result(client.MultiSet({entries.begin(), entries.end()}));
  }
  if (name == "compare_set") {
    return Result(
        client.CompareSet(key, Optional<std::string>(call, "expected"), call.value("desired", "")));
  }
  if (name == "add") return Result(client.Add(key, call["delta"].get<int64_t>()));
  if (name == "append") return Result(client.Append(key, value));
  if (name == "delete") return Result(client.Delete(keys));
  if (name == "get") return Result(client.Get(key, TimeoutOf(call)));
  if (name == "multi_get") return Result(client.MultiGet(keys, TimeoutOf(call)));
  if (name == "wait") return Result(client.Wait(keys, TimeoutOf(call)));
  if (name == "list") return Result(client.List(call.value("prefix", "")));
  if (name == "reset") return Result(client.Reset(call.value("force", false)));
  return Failure("scripted_client knows no call " + name);
}

absl::StatusOr<json> Perform(Client& client, const json& call) {
  const std::string name = call["call"];
  if (name == "join") {
    return Result(client.Join({.world_size = Optional<int>(call, "world_size"),
                               .rank = Optional<int>(call, "rank"),
                               .timeout = TimeoutOf(call),
                               .rank_count = call.value("rank_count", 1),
                               .hosts = call.value("hosts", Strings())}));
  }
  if (name == "leave") return Result(client.Leave());
  if (name == "end_attempt") return Result(client.EndAttempt({.cause = call["cause"]}));
  if (name == "watch_attempt")
    return Result(client.WatchAttempt(call["seen_version"], TimeoutOf(call)));

  const CollectiveOptions options = {TimeoutOf(call), call.value("group", std::vector<int>()),
                                     Optional<int>(call, "root")};
  const std::string collective = call.value("name", "");
  if (name == "barrier") return Result(client.Barrier(collective, options));
  if (name == "broadcast")
    return Result(client.Broadcast(collective, call.value("value", ""), options));
  if (name == "all_gather")
    return Result(client.AllGather(collective, call.value("value", ""), options));
  return PerformOnKeys(client, name, call);
}

json Answer(const absl::StatusOr<json>& result) {
  if (result.ok()) return {{"result", *result}};
  const std::map<absl::StatusCode, const char*> kinds = {
      {absl::StatusCode::kInvalidArgument, "invalid"},
      {absl::StatusCode::kDeadlineExceeded, "timed_out"},
      {absl::StatusCode::kFailedPrecondition, "conflict"},
      {absl::StatusCode::kResourceExhausted, "limit"},
      {absl::StatusCode::kPermissionDenied, "denied"},
      {absl::StatusCode::kAborted, "peer_failed"},
      {absl::StatusCode::kUnavailable, "no_store"},
      {absl::StatusCode::kDataLoss, "state_lost"}};
  std::vector<int> missing;
  for (const RankReport& report : Diagnose(result.status()).missing) {
    missing.insert(missing.end(), report.ranks.begin(), report.ranks.end());
  }
  const auto kind = kinds.find(result.status().code());
  return {{"error", kind == kinds.end() ? "other" : kind->second},
          {"text", std::string(result.status().message())},
          {"missing", missing}};
}

}  // namespace
}  // namespace muster

int main() {
  absl::StatusOr<muster::Client> client = muster::Client::Create();
  if (!client.ok()) return muster::ExitCode(client.status());
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << muster::Answer(muster::Perform(*client, nlohmann::json::parse(line))) << std::endl;
  }
  return 0;
}
