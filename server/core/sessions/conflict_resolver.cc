#include "server/core/sessions/conflict_resolver.h"

#include <algorithm>

#include "base/limits.h"
#include "proto/messages.h"

namespace muster::core {

void ConflictResolver::Open(const SessionPtr& holder, const Call& call, v1::Request request) {
  const auto [entry, is_new] = conflicts_.try_emplace(holder->serial());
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
  call.StartWaiting({nullptr, [this, holder_serial = holder->serial(), id] {
                       const auto conflict = conflicts_.find(holder_serial);
                       if (conflict == conflicts_.end()) return;
                       conflict->second.claims.erase(id);
                       if (conflict->second.claims.empty()) conflicts_.erase(conflict);
                     }});
}

void ConflictResolver::Resolve(const Session& holder, bool alive) {
  const auto conflict = conflicts_.extract(holder.serial());
  if (!conflict) return;
  for (auto& [id, claim] : conflict.mapped().claims) {
    claim.call.StartWaiting({});
    hooks_.retry(claim.call, claim.request, alive ? &holder : nullptr);
  }
}

void ConflictResolver::CheckInvariants(Invariants& invariants) const {
  for (const auto& [holder, conflict] : conflicts_) {
    invariants.Require(!conflict.claims.empty(),
                       "a holder is pinged although nobody claims its place");
    for (const auto& [id, claim] : conflict.claims)
      invariants.AddWaiter(claim.call.key(), conflict.deadline);
  }
}

}  // namespace muster::core
