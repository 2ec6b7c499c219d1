#include "launcher/process/worker_count.h"

#include <sched.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "launcher/process/other_accelerators.h"

namespace muster::launcher {
namespace {

constexpr int kLocalWorkersMax = 4096;

int CountCpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

// Returns the number of devices of that kind, which is "gpu", "xpu" or "auto".
absl::StatusOr<int> CountDevices(const std::string& kind, bool was_requested,
                                 const std::function<absl::StatusOr<int>()>& count_gpus) {
  if (kind != "xpu") {
    MUSTER_ASSIGN_OR_RETURN(const int gpus, count_gpus());
    if (gpus > 0) return gpus;
  }
  // Importing PyTorch takes seconds, which a plain command on a machine without GPUs is spared.
  if (!was_requested && !HasAmdOrIntelGpu()) return 0;
  const absl::StatusOr<int> devices = CountDevicesWithTorch(kind);
  if (devices.ok() || !HasAmdOrIntelGpu()) return devices.value_or(0);
  Error error = Error(devices.status())
                    .During("cannot count this machine's AMD or Intel GPUs")
                    .Hint("give --nproc-per-node a number");
  if (was_requested) return error;
  PrintWarning(error.Text());
  return 0;
}

}  // namespace

absl::StatusOr<int> ChooseWorkerCount(const std::optional<std::string>& requested,
                                      bool torchrun_style,
                                      const std::function<absl::StatusOr<int>()>& count_gpus) {
  if (!requested && torchrun_style) return 1;
  const std::string kind = absl::AsciiStrToLower(requested.value_or("auto"));
  if (kind == "cpu") return CountCpus();
  if (kind != "gpu" && kind != "xpu" && kind != "auto") {
    const auto number = ParseInteger(kind, "--nproc-per-node", 1, kLocalWorkersMax);
    if (!number.ok())
      return Error(number.status()).Hint("besides a number, it takes gpu, xpu, cpu or auto");
    return static_cast<int>(*number);
  }
  MUSTER_ASSIGN_OR_RETURN(const int gpus, CountDevices(kind, requested.has_value(), count_gpus));
  if (requested && gpus == 0) {
    if (kind == "auto") return CountCpus();
    return UsageError(absl::StrCat("--nproc-per-node is ", kind, ", but no GPU is visible"));
  }
  if (!requested) {
    PrintInfo(gpus == 0 ? "starting 1 worker, since no GPU is visible; --nproc-per-node sets more"
                        : absl::StrCat("starting ", Count(static_cast<uint64_t>(gpus), "worker"),
                                       ", one for each visible GPU"));
  }
  return std::max(gpus, 1);
}

}  // namespace muster::launcher
