#include "launcher/process/worker_count.h"

#include <sched.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/parse_integer.h"

namespace muster::launcher {
namespace {

constexpr int kLocalWorkersMax = 4096;

int CountCpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

}  // namespace

absl::StatusOr<int> ChooseWorkerCount(const std::optional<std::string>& requested,
                                      bool torchrun_style,
                                      const std::function<absl::StatusOr<int>()>& count_gpus) {
  if (!requested && torchrun_style) return 1;
  if (requested == "cpu") return CountCpus();
  if (requested && requested != "gpu" && requested != "auto") {
    const auto number = ParseInteger(*requested, "--nproc-per-node", 1, kLocalWorkersMax);
    if (!number.ok())
      return Error(number.status()).Hint("besides a number, it takes gpu, cpu or auto");
    return static_cast<int>(*number);
  }
  MUSTER_ASSIGN_OR_RETURN(const int gpus, count_gpus());
  if (gpus == 0 && requested == "gpu")
    return UsageError("--nproc-per-node is gpu, but no GPU is visible");
  if (gpus == 0 && requested == "auto") return CountCpus();
  if (!requested) {
    PrintInfo(gpus == 0 ? "starting 1 worker, since no GPU is visible; --nproc-per-node sets more"
                        : absl::StrCat("starting ", Count(static_cast<uint64_t>(gpus), "worker"),
                                       ", one for each visible GPU"));
  }
  return std::max(gpus, 1);
}

}  // namespace muster::launcher
