#include "client/store_choice.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace muster {
namespace {

using Kind = Identity::Kind;

std::string NameOf(const StoreTarget& target) {
  const std::string ip = target.ip.ToString();
  const std::string name = target.endpoint.ToString();
  return target.endpoint.host == ip ? name : absl::StrCat(name, " (", ip, ")");
}

std::string DescribeTarget(const StoreTarget& target) {
  if (target.role() == ReplicaRole::Kind::kWithoutEtcd) return "a standby that cannot use etcd";
  if (target.is_standby()) return "a standby";
  if (target.is(Kind::kStore)) return "a store that does not use etcd";
  return target.identity ? target.identity->description : "no answer";
}

}  // namespace

StoreChoice ChooseStore(const std::vector<StoreTarget>& targets, bool is_replicated, size_t turn) {
  if (const auto active = std::ranges::find_if(targets, &StoreTarget::is_active);
      active != targets.end()) {
    return {true, &*active};
  }
  const bool has_standby = std::ranges::any_of(targets, &StoreTarget::is_standby);
  std::vector<const StoreTarget*> listening;
  bool all_answered = true;
  for (const StoreTarget& target : targets) {
    // A silent store on etcd is either paused, or active and very busy. Its answer will tell.
    if (!target.identity || (target.is(Kind::kSilent) && (has_standby || is_replicated))) {
      all_answered = false;
    } else if (!has_standby && !target.is(Kind::kGone)) {
      if (turn == 0 && all_answered) return {true, &target};
      listening.push_back(&target);
    }
  }
  if (!all_answered) return {};
  return {true, listening.empty() ? nullptr : listening[turn % listening.size()]};
}

std::optional<DialError> FindSeparateStores(const std::vector<StoreTarget>& targets) {
  const StoreTarget* first = nullptr;
  uint64_t prefix_id = 0;
  for (const StoreTarget& target : targets) {
    if (!target.identity || target.identity->role.prefix_id == 0) continue;
    if (first == nullptr) {
      first = &target;
      prefix_id = target.identity->role.prefix_id;
    } else if (target.identity->role.prefix_id != prefix_id) {
      return DialError{"these are separate stores, and a job's processes could split between them",
                       absl::StrCat(NameOf(*first), " and ", NameOf(target),
                                    " keep their states in different places"),
                       "start them all with the same --state, or list only one", false,
                       absl::StatusCode::kInvalidArgument};
    }
  }
  return std::nullopt;
}

DialError DescribeTargets(const std::vector<StoreTarget>& targets,
                          const std::vector<Endpoint>& unresolved) {
  std::vector<std::string> parts;
  parts.reserve(targets.size() + unresolved.size());
  for (const StoreTarget& target : targets) {
    parts.push_back(absl::StrCat(NameOf(target), ": ", DescribeTarget(target)));
  }
  for (const Endpoint& endpoint : unresolved) {
    parts.push_back(endpoint.ToString() + ": the name does not resolve");
  }
  const std::string note = absl::StrJoin(parts, "; ");
  if (const auto cut_off =
          std::ranges::find(targets, ReplicaRole::Kind::kWithoutEtcd, &StoreTarget::role);
      cut_off != targets.end()) {
    return {"no store is active, since they cannot use etcd", note,
            absl::StrCat("`muster status --addr ",
                         Endpoint{cut_off->ip.ToString(), cut_off->endpoint.port}.ToString(),
                         "` says why")};
  }
  if (std::ranges::any_of(targets, &StoreTarget::is_standby)) {
    return {"no active store answers", note,
            "a standby takes over when the lease ends; check too that every store is listed"};
  }
  return {"none of these addresses answers", note,
          "start a store there with `muster serve`, or name another with --addr or MUSTER_ADDR"};
}

}  // namespace muster
