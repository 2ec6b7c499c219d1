// Loads NVML, the library behind `nvidia-smi`, at run time, to read the health of GPUs.
//
// An Nvml is a copyable table of function pointers, and the library is never unloaded. Any thread
// may call it. NVML's calls can hang on a broken GPU, so make them in a worker process that can be
// killed.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "gpu/nvml_abi.h"

namespace muster::gpu {

// Calls one of NVML's functions, or returns kNvmlFunctionNotFound if this driver lacks it.
template <typename Function, typename... Arguments>
int CallNvml(Function* function, Arguments... arguments) {
  return function == nullptr ? kNvmlFunctionNotFound : function(arguments...);
}

// NVML's handles for one CUDA device, which is either a whole card or a MIG instance of one.
struct NvmlGpu {
  // The physical card. Ask it about errors, links and clocks.
  nvmlDevice_st* card = nullptr;
  // The MIG instance, or the card if there is none. Ask it about memory and processes.
  nvmlDevice_st* instance = nullptr;
  // The UUID as `nvidia-smi -L` shows it.
  std::string uuid;
};

class Nvml : public NvmlFunctions {
 public:
  // Loads and initialises NVML. An error's message is one line.
  static absl::StatusOr<Nvml> Load();

  // Describes an error code, for example "NVML says Not Supported".
  std::string Explain(int code) const;

  // The next three return NVML's code.
  //
  // Sets `gpu` to the device that has `uuid`. Whether `uuid` starts with "GPU-" or "MIG-", both
  // prefixes are tried.
  int Find(const std::string& uuid, NvmlGpu& gpu) const;
  // Sets `value` to the field `id` of `card`. For a link's counter, `scope` is the link's number.
  int ReadField(nvmlDevice_st* card, unsigned id, unsigned scope, uint64_t& value) const;
  // Sets `reasons` to those of kNvmlHarmfulThrottling for which `card` is being throttled now.
  int ReadHarmfulThrottling(nvmlDevice_st* card, NvmlCount& reasons) const;
};

}  // namespace muster::gpu
