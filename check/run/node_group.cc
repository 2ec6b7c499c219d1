#include "check/run/node_group.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/time.h"

namespace muster::check {

NodeGroup::NodeGroup(Client& client, const Membership& me) : client_(client), me_(me.node_rank) {
  for (int node = 0; node < me.node_count; ++node) present_.insert(present_.end(), node);
}

absl::Status NodeGroup::Meet(absl::Duration timeout) {
  while (true) {
    const absl::Status status = client_.Barrier(NextName(), AmongPresent(timeout));
    if (status.ok()) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(DropMissing(status, timeout));
  }
}

absl::StatusOr<std::optional<std::string>> NodeGroup::HearFirst(const std::string& value,
                                                                absl::Duration timeout) {
  absl::StatusOr<std::string> heard = client_.Broadcast(NextName(), value, AmongPresent(timeout));
  if (heard.ok()) return std::optional(*std::move(heard));
  MUSTER_RETURN_IF_ERROR(DropMissing(heard.status(), timeout));
  return std::nullopt;
}

std::string NodeGroup::NextName() { return absl::StrCat("check step ", ++collectives_); }

CollectiveOptions NodeGroup::AmongPresent(absl::Duration timeout) const {
  if (lost_.empty()) return {timeout};
  return {timeout, {present_.begin(), present_.end()}};
}

absl::Status NodeGroup::DropMissing(const absl::Status& error, absl::Duration timeout) {
  const size_t count = present_.size();
  for (const RankReport& report : Diagnose(error).missing) {
    const std::string reason = report.presence == RankReport::Presence::kAlive
                                   ? "it gave no result within " + DescribeDuration(timeout)
                                   : "its check was stopped, killed or cut off from the store";
    for (size_t i = 0; i < report.ranks.size(); ++i) {
      const int node = report.ranks[i];
      if (present_.erase(node) == 0) continue;
      const bool is_named = report.hosts.size() == report.ranks.size();
      lost_.push_back({node, {is_named ? report.hosts[i] : absl::StrCat("node ", node), reason}});
    }
  }
  if (!present_.contains(me_)) {
    return Failure("this node fell so far behind that the others went on without it")
        .Hint("their report names it as missing; run the check again");
  }
  return present_.size() == count ? error : absl::OkStatus();
}

}  // namespace muster::check
