// The store as a state machine: commands in, effects out.
//
//   core::Store store(options, now);
//   for (const Effect& effect : store.Apply(Received{link, request}, now)) Perform(effect);
//   WakeAt(store.next_tick());
//
// It has no sockets, threads, clock or disk, so the same commands at the same times always give the
// same effects. Not thread-safe. Bad input gets an error reply and never an assertion.
#pragma once

#include <memory>

#include "absl/time/time.h"
#include "server/core/commands.h"
#include "server/core/options.h"

namespace muster::core {

class Store {
 public:
  Store(Options options, absl::Time now);
  ~Store();

  // `now` must never go back.
  Effects Apply(Command command, absl::Time now);
  // When a Tick next has work to do; absl::InfiniteFuture() for an idle store.
  absl::Time next_tick() const;

  // Who would notice if the store stopped.
  struct Census {
    size_t members = 0;
    size_t torch_connections = 0;
  };
  Census census() const;
  bool HasTorchClients(const std::string& job) const;

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace muster::core
