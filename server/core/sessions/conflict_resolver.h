// Settles whether the holder of a contested place is still there, by pinging it.
//
// Refusing outright would lock out a rerun after Ctrl-C, or a replaced pod, until the silence
// limit.
#pragma once

#include <functional>
#include <map>

#include "server/core/sessions/session.h"

namespace muster::core {

class ConflictResolver {
 public:
  struct Hooks {
    // Handles a claim afresh. `alive` is a holder that has just answered, or null.
    std::function<void(const Call&, v1::Request&, const Session* alive)> retry;
    // Treats a holder as lost.
    std::function<void(const SessionPtr&)> drop;
  };

  ConflictResolver(Context& context, Hooks hooks) : context_(context), hooks_(std::move(hooks)) {}

  // Parks `call` until `holder` answers, goes or stays silent for kPingTimeout.
  void Open(const SessionPtr& holder, const Call& call, v1::Request request);
  // Retries the claims against `holder`, if any.
  void Resolve(const Session& holder, bool alive);

 private:
  struct Claim {
    Call call;
    v1::Request request;
  };
  struct PendingConflict {
    std::map<uint64_t, Claim> claims;
    Timer deadline;
  };

  Context& context_;
  const Hooks hooks_;
  // By the holder's serial.
  std::map<uint64_t, PendingConflict> conflicts_;
  uint64_t claim_serial_ = 0;
};

}  // namespace muster::core
