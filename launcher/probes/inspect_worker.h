// Describes one worker from /proc, from its Python stacks and from what its hook has said. It only
// reads, and sends the worker no signal.
//
// The function keeps no state, so any thread may call it. It can block if the worker is stuck in
// the kernel.
#pragma once

#include <sys/types.h>

#include <vector>

#include "launcher/probes/hook_links.h"

namespace muster::launcher {

struct Inspection {
  enum class Stacks {
    kForDiagnosis,  // A few frames of the main thread, and of a DataLoader that it waits for.
    kMainThread,
    kAll,
  };
  // As in ProcessTrees. It is empty if the worker has exited.
  std::vector<pid_t> tree;
  HookLinks::Status hook;
  // A state that the hook gave before this time is out of date, unless the hook has gone.
  absl::Time asked_at;
  Stacks stacks;
  // Whether the worker reads or writes, which shows that it is not stuck in the kernel.
  bool does_io;
};

// Leaves the rank and the worker's effort for the caller to fill in.
watch::RankReport InspectWorker(const Inspection& inspection);

}  // namespace muster::launcher
