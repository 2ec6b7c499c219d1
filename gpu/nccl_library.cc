#include "gpu/nccl_library.h"

#include <dlfcn.h>
#include <glob.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/error.h"
#include "base/this_host.h"

namespace muster::gpu {
namespace {

constexpr const char* kSoname = "libnccl.so.2";
constexpr int kVersionMin = 21400;

// pip's wheels put it where only PyTorch's own search path leads.
std::string FindInPythonEnvironment() {
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const std::optional<std::string> prefix = Env(variable);
    if (!prefix) continue;
    const std::string literal =
        absl::StrReplaceAll(*prefix, {{"\\", "\\\\"}, {"[", "\\["}, {"*", "\\*"}, {"?", "\\?"}});
    for (const char* folder : {"/lib/python3*/site-packages/nvidia/nccl/lib/", "/lib/"}) {
      glob_t found{};
      const bool any =
          glob(absl::StrCat(literal, folder, kSoname).c_str(), 0, nullptr, &found) == 0;
      std::string path = any ? found.gl_pathv[0] : "";
      globfree(&found);
      if (any) return path;
    }
  }
  return kSoname;
}

}  // namespace

absl::StatusOr<NcclLibrary> NcclLibrary::Load(const std::string& path) {
  void* library = dlopen((path.empty() ? FindInPythonEnvironment() : path).c_str(), RTLD_NOW);
  if (library == nullptr) {
    return Failure("NCCL cannot be loaded")
        .Note(dlerror())
        .Hint("activate the Python environment that you train in, or pass --nccl-lib FILE");
  }
  return From(library);
}

absl::StatusOr<NcclLibrary> NcclLibrary::Linked() {
  void* library = dlopen(kSoname, RTLD_NOW | RTLD_NOLOAD);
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
    return Failure("that library is not NCCL: it has no working ncclGetVersion");
  }
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(nccl.ncclGetVersion), &info) != 0) nccl.path_ = info.dli_fname;
  const int major = version < 10000 ? 1000 : 10000;  // The encoding changed with 2.9.
  nccl.version_ = absl::StrCat(version / major, ".", version % major / 100, ".", version % 100);
  if (version < kVersionMin || missing != nullptr) {
    return Failure(absl::StrCat("NCCL ", nccl.version_, " (", nccl.path_, ") is too old"))
        .Note(missing != nullptr ? absl::StrCat("it lacks ", missing) : "")
        .Hint("use 2.14 or later, the first that can start without blocking");
  }
  return nccl;
}

absl::Status NcclLibrary::Check(int code, absl::string_view call) const {
  if (code == kNcclSuccess) return absl::OkStatus();
  const char* warning = ncclGetLastError(nullptr);
  return Error(code == kNcclRemoteError ? absl::StatusCode::kAborted : absl::StatusCode::kInternal,
               absl::StrCat(call, " failed with NCCL error ", code, ": ", ncclGetErrorString(code)))
      .Note(warning != nullptr && *warning != '\0' ? absl::StrCat("NCCL's last warning: ", warning)
                                                   : "")
      .Hint("NCCL_DEBUG=INFO shows more");
}

}  // namespace muster::gpu
