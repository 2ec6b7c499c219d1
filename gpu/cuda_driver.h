// Loads the CUDA driver's library at run time, and turns its error codes into errors that say what
// to do.
//
// A CudaDriver is a copyable table of function pointers, and the library is never unloaded. Any
// thread may call it, but CUDA keeps a current GPU for each thread. CUDA cannot be used in a child
// that was forked after Load().
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "gpu/cuda_abi.h"

namespace muster::gpu {

struct Gpu {
  std::string name;
  // The UUID as `nvidia-smi -L` shows it, except that it starts with "GPU-" even for a MIG
  // instance.
  std::string uuid;
  // The PCI address, such as "0000:3b:00.0".
  std::string bus_id;
};

class CudaDriver : public CudaFunctions {
 public:
  // Returns whether the driver's library can be loaded.
  static bool IsInstalled();
  // Loads and initialises the driver. Fails with kNotFound if there is no driver or it sees no GPU.
  // Any other error says what is wrong with the driver.
  static absl::StatusOr<CudaDriver> Load();

  // Returns OK if `code` is success, and otherwise an error that names `call` and explains `code`.
  // The error is a SoftwareFault() if the driver's installation is to blame.
  absl::Status Check(int code, absl::string_view call) const;

  // Returns the visible GPUs, in CUDA's order.
  absl::StatusOr<std::vector<Gpu>> ListGpus() const;
  // Makes the `index`th visible GPU current on this thread. It uses the GPU's primary context, as
  // NCCL's own threads do.
  absl::Status Select(int index) const;
  // Returns the GPU that is current on this thread, or an error if there is none.
  absl::StatusOr<Gpu> Current() const;
  // These copy to and from the current GPU, and return once the data has arrived.
  absl::Status Upload(DevicePointer to, std::span<const std::byte> from) const;
  absl::Status Download(std::span<std::byte> to, DevicePointer from) const;
  // Returns the time between two events, which must both have completed. It is never zero.
  absl::StatusOr<absl::Duration> TimeBetween(CUevent_st* start, CUevent_st* stop) const;

 private:
  absl::StatusOr<Gpu> Describe(int device) const;
};

}  // namespace muster::gpu
