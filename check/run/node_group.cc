#include "check/run/node_group.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/time.h"

namespace muster::check {

NodeGroup::NodeGroup(Client& client, const Membership& me, absl::Duration timeout)
    : client_(client), me_(me.node_rank), timeout_(timeout) {
  for (int node = 0; node < me.node_count; ++node) present_.insert(node);
}

absl::StatusOr<std::map<int, std::string>> NodeGroup::AllGatherBytes(const std::string& value) {
  while (true) {
    const std::vector<int> group(present_.begin(), present_.end());
    auto values =
        client_.AllGather(absl::StrCat("check step ", ++steps_), value, {timeout_, group});
    if (values.ok()) {
      std::map<int, std::string> by_node;
      for (size_t i = 0; i < group.size(); ++i) by_node[group[i]] = std::move((*values)[i]);
      return by_node;
    }
    for (const RankReport& report : Diagnose(values.status()).missing) {
      for (size_t i = 0; i < report.ranks.size(); ++i) {
        present_.erase(report.ranks[i]);
        lost_[report.ranks[i]] = {report.hosts.size() == report.ranks.size()
                                      ? report.hosts[i]
                                      : absl::StrCat("node ", report.ranks[i]),
                                  report.presence == RankReport::Presence::kAlive
                                      ? "it gave no result within " + DescribeDuration(timeout_)
                                      : "its check was stopped, killed or cut off from the store"};
      }
    }
    if (!present_.contains(me_)) {
      return Failure("this node fell so far behind that the others went on without it")
          .Hint("their report names it as missing; run the check again");
    }
    if (present_.size() == group.size()) return values.status();
  }
}

bool NodeGroup::AnyLost(const std::vector<int>& nodes) {
  if (Now() < next_poll_) return false;
  const absl::StatusOr<AttemptState> state = client_.WatchAttempt(0, absl::ZeroDuration());
  next_poll_ = Now() + absl::Milliseconds(400);
  if (!state.ok()) return absl::IsCancelled(state.status());
  return std::any_of(state->lost.begin(), state->lost.end(), [&nodes](const RankReport& lost) {
    return std::find_first_of(nodes.begin(), nodes.end(), lost.ranks.begin(), lost.ranks.end()) !=
           nodes.end();
  });
}

}  // namespace muster::check
