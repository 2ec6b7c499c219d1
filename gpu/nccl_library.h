// libnccl, loaded at run time. It is never unloaded.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "gpu/abi.h"

namespace muster::gpu {

class NcclLibrary : public NcclFunctions {
 public:
  // An empty `path` finds the one that training would use: the active Python environment's, else
  // the loader's.
  static absl::StatusOr<NcclLibrary> Load(const std::string& path);
  // The one that this program is linked with.
  static absl::StatusOr<NcclLibrary> Linked();

  const std::string& path() const { return path_; }
  // "2.28.9".
  const std::string& version() const { return version_; }

  // An error that names `call` and quotes NCCL, unless `code` is success. A failure that NCCL
  // blames on another rank is kAborted.
  absl::Status Check(int code, absl::string_view call) const;

 private:
  static absl::StatusOr<NcclLibrary> From(void* library);

  std::string path_;
  std::string version_;
};

}  // namespace muster::gpu
