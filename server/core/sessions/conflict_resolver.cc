#include "server/core/sessions/conflict_resolver.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/time.h"
#include "proto/describe.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "proto/problem.h"

namespace muster::core {

namespace {

v1::Problem DescribeContest(const Session& holder, const std::string& verb) {
  return MakeProblem(
      v1::Problem::TIMED_OUT, "the wait for this process's place in the job" + verb,
      {absl::StrCat("another process (", Describe(holder.process()),
                    ") holds that place, and does not answer"),
       "the store has just restarted or been paused, so it gives that process time to reconnect"},
      "allow a timeout longer than the store's --silence-limit, or run `muster reset --force`");
}

}  // namespace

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
  const absl::Duration timeout = TimeoutOf(request);
  Claim& claim = entry->second.claims.emplace(id, Claim{call, std::move(request)}).first->second;
  // A ping takes a moment at most, unless the holder has a grace period.
  if (const absl::Time settled = context_.now + kPingTimeout; context_.grace_until > settled) {
    claim.progress = context_.After(kProgressInterval, [call, holder] {
      auto reply = std::make_shared<v1::Reply>();
      *reply->mutable_progress() =
          DescribeContest(*holder, " has lasted " + DescribeDuration(kProgressInterval));
      call.Report(std::move(reply));
    });
  }
  claim.deadline = context_.timers.At(
      std::max(call.started() + timeout, context_.now + kPingTimeout + absl::Milliseconds(1)),
      [call, holder, timeout] {
        call.session()->Abort(
            call.id(), DescribeContest(*holder, " timed out after " + DescribeDuration(timeout)));
      });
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
    claim.deadline = {};
    claim.call.StartWaiting({});
    hooks_.retry(claim.call, claim.request, alive ? &holder : nullptr);
  }
}

void ConflictResolver::CheckInvariants(Invariants& invariants) const {
  for (const auto& [holder, conflict] : conflicts_) {
    invariants.Require(!conflict.claims.empty(),
                       "a holder is pinged although nobody claims its place");
    for (const auto& [id, claim] : conflict.claims)
      invariants.AddWaiter(claim.call.key(), claim.deadline);
  }
}

}  // namespace muster::core
