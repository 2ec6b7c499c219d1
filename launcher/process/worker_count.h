// Decides how many workers a node starts, from --nproc-per-node and the node's GPUs and CPUs.
// `muster run` calls it once, on its main thread.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace muster::launcher {

// `requested` is a number, "gpu", "xpu", "cpu" or "auto". Without it a node starts one worker for
// each GPU and says so, but a command line with torchrun's rendezvous flags keeps torchrun's
// default of one. `count_gpus` counts NVIDIA's GPUs. It is slow, so it is called only if the answer
// depends on it.
absl::StatusOr<int> ChooseWorkerCount(const std::optional<std::string>& requested,
                                      bool torchrun_style,
                                      const std::function<absl::StatusOr<int>()>& count_gpus);

}  // namespace muster::launcher
