// The callback that runs when an asynchronous gRPC operation completes.
//
// The call that starts an operation owns its Completion. Completions run as callbacks of the event
// loop, so never two at once.
#pragma once

#include <functional>

namespace muster::net {

// Every tag on gRPC's completion queue points to one of these. `ok` is false if the operation
// failed.
using Completion = std::function<void(bool ok)>;

// Runs a copy of `completion`, because running it may delete the call that holds the original.
inline void Complete(const Completion& completion, bool ok = true) {
  const Completion alive_during_call = completion;
  alive_during_call(ok);
}

}  // namespace muster::net
