#include "check/deep/deep_result.h"

#include "base/error.h"
#include "gpu/software_fault.h"

namespace muster::check {

DeepResult MakeDeepResult(const std::string& test, uint32_t gpu, const absl::Status& status,
                          const std::string& detail) {
  DeepResult result;
  Probe& probe = *result.mutable_probe();
  probe.set_name(test);
  probe.set_gpu(gpu);
  probe.set_result(status.ok() ? Probe::PASSED : Probe::FAILED);
  probe.set_detail(status.ok() ? detail : Error(status).headline());
  probe.set_hint(Error(status).hint());
  probe.set_software(gpu::IsSoftwareFault(status));
  return result;
}

DeepResult MakeSkippedResult(const std::string& test, uint32_t gpu, const std::string& reason) {
  DeepResult result = MakeDeepResult(test, gpu, absl::OkStatus(), reason);
  result.mutable_probe()->set_result(Probe::SKIPPED);
  return result;
}

}  // namespace muster::check
