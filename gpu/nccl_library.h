// Loads libnccl at run time, and turns its error codes into errors that say what to do.
//
// An NcclLibrary is a copyable table of function pointers, and the library is never unloaded. Any
// thread may call it, within NCCL's own rules for a communicator.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/address.h"
#include "gpu/nccl_abi.h"

namespace muster::gpu {

inline constexpr const char* kNcclSoname = "libnccl.so.2";

// The address inside an NCCL id, at which the id's creator listens for the other ranks.
struct BootstrapAddress {
  Ip ip;
  uint16_t port = 0;
  // The interface's index, for a link-local IPv6 address.
  uint32_t scope = 0;
};

class NcclLibrary : public NcclFunctions {
 public:
  // Loads the library at `path`, or if that is empty, the one that the dynamic loader finds. Fails
  // if it is not NCCL 2.14 or later.
  static absl::StatusOr<NcclLibrary> Load(const std::string& path);
  // Returns the library that this process has already loaded, normally by being linked with it.
  static absl::StatusOr<NcclLibrary> Linked();

  const std::string& path() const { return path_; }
  // The version, such as "2.28.9".
  const std::string& version() const { return version_; }

  // Returns OK if `code` is success, and otherwise an error that names `call` and quotes NCCL. The
  // error is a SoftwareFault() if NCCL blames a setting, the driver's version or its own build.
  absl::Status Check(int code, absl::string_view call) const;
  // Returns whether another rank's death could explain the error `code`. A failed network link
  // causes the same errors.
  bool MayBeCausedByAnotherRank(int code) const;
  // Returns a note that quotes NCCL's last warning, or an empty string if there was none.
  std::string DescribeLastWarning() const;

  // Returns the address at which the creator of `id` listens, on the interface that NCCL chose.
  // Returns nullopt if `id` holds no IP address.
  std::optional<BootstrapAddress> AddressIn(const NcclId& id) const;

 private:
  static absl::StatusOr<NcclLibrary> From(void* library);

  std::string path_;
  std::string version_;
  int version_code_ = 0;
};

}  // namespace muster::gpu
