#include "gpu/nccl_library.h"

#include <dlfcn.h>
#include <netinet/in.h>

#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "gpu/software_fault.h"

namespace muster::gpu {
namespace {

constexpr int kVersionMin = 21400;
// From this version on, an id starts with a random number, and the address comes second.
constexpr int kVersionWithMagicInId = 21600;

}  // namespace

absl::StatusOr<NcclLibrary> NcclLibrary::Load(const std::string& path) {
  void* library = dlopen(path.empty() ? kNcclSoname : path.c_str(), RTLD_NOW);
  if (library == nullptr) {
    return SoftwareFault("NCCL cannot be loaded")
        .Note(dlerror())
        .Hint("activate the Python environment that you train in, or pass --nccl-lib FILE");
  }
  return From(library);
}

absl::StatusOr<NcclLibrary> NcclLibrary::Linked() {
  void* library = dlopen(kNcclSoname, RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) {
    return Failure("this program has not loaded libnccl.so.2")
        .Hint("link it with -lnccl; a static NCCL cannot be reached from here");
  }
  return From(library);
}

absl::StatusOr<NcclLibrary> NcclLibrary::From(void* library) {
  NcclLibrary nccl;
  const char* missing = nullptr;
#define MUSTER_LOAD_OPTIONAL(symbol, ...) \
  nccl.symbol = reinterpret_cast<decltype(nccl.symbol)>(dlsym(library, #symbol));
#define MUSTER_LOAD(symbol, ...) \
  MUSTER_LOAD_OPTIONAL(symbol)   \
  if (nccl.symbol == nullptr) missing = #symbol;
  MUSTER_NCCL_FUNCTIONS(MUSTER_LOAD)
  MUSTER_NCCL_OPTIONAL_FUNCTIONS(MUSTER_LOAD_OPTIONAL)
#undef MUSTER_LOAD
#undef MUSTER_LOAD_OPTIONAL

  int version = 0;
  if (nccl.ncclGetVersion == nullptr || nccl.ncclGetVersion(&version) != kNcclSuccess) {
    return SoftwareFault("that library is not NCCL: it has no working ncclGetVersion")
        .Hint("give --nccl-lib the libnccl.so.2 that training loads");
  }
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(nccl.ncclGetVersion), &info) != 0) nccl.path_ = info.dli_fname;
  nccl.version_code_ = version;
  const int major = version < 10000 ? 1000 : 10000;  // The encoding changed with 2.9.
  nccl.version_ = absl::StrCat(version / major, ".", version % major / 100, ".", version % 100);
  if (version < kVersionMin || missing != nullptr) {
    return SoftwareFault(absl::StrCat("NCCL ", nccl.version_, " (", nccl.path_, ") is too old"))
        .Note(missing != nullptr ? absl::StrCat("it lacks ", missing) : "")
        .Hint("use 2.14 or later, the first that can start without blocking");
  }
  return nccl;
}

absl::Status NcclLibrary::Check(int code, absl::string_view call) const {
  if (code == kNcclSuccess) return absl::OkStatus();
  const std::string headline =
      absl::StrCat(call, " failed with NCCL error ", code, ": ", ncclGetErrorString(code));
  const std::string warning = DescribeLastWarning();
  // NCCL gives the cause of an error only in the text of its warning. The next three phrases are
  // the CUDA runtime's words for its errors 35, 209 and 500.
  if (absl::StrContains(warning, "driver version is insufficient")) {
    return SoftwareFault(
               absl::StrCat("the NVIDIA driver is too old for NCCL ", version_, " (", path_, ")"))
        .Note(warning)
        .Hint("upgrade the driver, or install a PyTorch or NCCL that was built for an older CUDA");
  }
  if (absl::StrContains(warning, "no kernel image") ||
      absl::StrContains(warning, "named symbol not found")) {
    return SoftwareFault(headline).Note(warning).Hint(
        "install a PyTorch or NCCL that was built for this model of GPU");
  }
  // NCCL 2.14 reports every error of a blocking init as an internal one, so only the warning shows
  // that a setting is wrong.
  if (code == kNcclInvalidUsage || absl::StrContains(warning, "Error: network ") ||
      absl::StrContains(warning, "Duplicate GPU") || absl::StrContains(warning, "XML ")) {
    return SoftwareFault(headline).Note(warning).Hint(
        "check the NCCL_ variables, /etc/nccl.conf and the choice of GPUs");
  }
  return Failure(headline).Note(warning).Hint("NCCL_DEBUG=INFO shows more");
}

bool NcclLibrary::MayBeCausedByAnotherRank(int code) const {
  return code == kNcclRemoteError ||
         (code != kNcclSuccess && absl::StrContains(DescribeLastWarning(), "Connection "));
}

std::string NcclLibrary::DescribeLastWarning() const {
  const char* warning = ncclGetLastError(nullptr);
  if (warning == nullptr || *warning == '\0') return "";
  return absl::StrCat("NCCL's last warning: ", warning);
}

std::optional<BootstrapAddress> NcclLibrary::AddressIn(const NcclId& id) const {
  // A sockaddr_in6 can hold either kind: an IPv4 address is shorter, and has its family and port in
  // the same places.
  sockaddr_in6 address{};
  std::memcpy(&address, &id.bytes[version_code_ >= kVersionWithMagicInId ? sizeof(uint64_t) : 0],
              sizeof address);
  const std::optional<Ip> ip = Ip::FromSockaddr(reinterpret_cast<const sockaddr*>(&address));
  if (!ip) return std::nullopt;
  return BootstrapAddress{*ip, ntohs(address.sin6_port), ip->is_v4() ? 0 : address.sin6_scope_id};
}

}  // namespace muster::gpu
