#include "server/core/contests.h"

#include <algorithm>

#include "base/limits.h"
#include "proto/messages.h"

namespace muster::core {

void Contests::Open(const ClientPtr& holder, const Call& call, v1::Request request) {
  const auto [entry, is_new] = contests_.try_emplace(holder->serial());
  if (is_new) {
    auto ping = std::make_shared<v1::Reply>();
    ping->set_ping(true);
    holder->Notify(0, std::move(ping));
    // A holder without a link cannot answer, so there is nothing to wait for.
    context_.AfterGrace(entry->second.deadline,
                        holder->link() ? kPingTimeout : absl::ZeroDuration(),
                        [this, holder] { hooks_.drop(holder); });
  }
  const uint64_t id = ++claim_serial_;
  entry->second.claims.emplace(id, Claim{call, std::move(request)});
  call.Park({nullptr, [this, holder_serial = holder->serial(), id] {
               const auto contest = contests_.find(holder_serial);
               if (contest == contests_.end()) return;
               contest->second.claims.erase(id);
               if (contest->second.claims.empty()) contests_.erase(contest);
             }});
}

void Contests::Settle(const Client& holder, bool alive) {
  const auto contest = contests_.extract(holder.serial());
  if (!contest) return;
  for (auto& [id, claim] : contest.mapped().claims) {
    claim.call.Park({});
    hooks_.retry(claim.call, claim.request, alive ? &holder : nullptr);
  }
}

}  // namespace muster::core
