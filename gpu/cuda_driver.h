// The CUDA driver, loaded at run time. It is never unloaded, and is unusable in a forked child.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "gpu/abi.h"

namespace muster::gpu {

struct Gpu {
  std::string name;
  // As `nvidia-smi -L` shows it.
  std::string uuid;
};

class CudaDriver : public CudaFunctions {
 public:
  // Loads and initialises it. Fails as kNotFound if there is no driver or it sees no GPU, and
  // otherwise with what is wrong.
  static absl::StatusOr<CudaDriver> Load();

  // An error that names `call` and explains `code`, unless that is success.
  absl::Status Check(int code, absl::string_view call) const;

  absl::StatusOr<std::vector<Gpu>> ListGpus() const;
  // Makes the primary context of the `index`th visible GPU current, as NCCL's own threads will.
  absl::Status Select(int index) const;
  // The GPU that is current on this thread.
  absl::StatusOr<Gpu> Current() const;

 private:
  absl::StatusOr<Gpu> Describe(int device) const;
};

}  // namespace muster::gpu
