// Decides a conflict by pinging the process that came first. If that process answers, the newcomer
// is refused. If it stays silent, it is dropped and the newcomer takes its place.
//
// Refusing at once would lock out a rerun after Ctrl-C, or a replaced pod, until the silence limit
// had passed.
//
// The Store owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>

#include "server/core/sessions/session.h"

namespace muster::core {

class ConflictResolver {
 public:
  struct Hooks {
    // Handles a request again. `alive` is the holder if it has just answered, and otherwise null.
    std::function<void(const Call&, v1::Request&, const Session* alive)> retry;
    // Treats a holder as lost.
    std::function<void(const SessionPtr&)> drop;
  };

  ConflictResolver(Context& context, Hooks hooks) : context_(context), hooks_(std::move(hooks)) {}

  // Pings `holder`, and makes `call` wait until it answers, disconnects, or stays silent for
  // kPingTimeout. During the store's grace period that takes longer, and the call may time out.
  void Open(const SessionPtr& holder, const Call& call, v1::Request request);
  // Retries the requests that conflict with `holder`, if there are any.
  void Resolve(const Session& holder, bool alive);

  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Claim {
    Call call;
    v1::Request request;
    Timer progress = {};
    Timer deadline = {};
  };
  struct PendingConflict {
    std::map<uint64_t, Claim> claims;
    Timer deadline;
  };

  Context& context_;
  const Hooks hooks_;
  // By the serial of the holder's session.
  std::map<uint64_t, PendingConflict> conflicts_;
  uint64_t claim_serial_ = 0;
};

}  // namespace muster::core
