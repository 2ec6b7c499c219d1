#include "launcher/process/other_accelerators.h"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "base/message_text.h"
#include "base/system/child_process.h"
#include "base/time.h"
#include "launcher/process/worker_command.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kTorchImportTimeout = absl::Minutes(5);
// The count is the last line. ROCm's PyTorch calls AMD's GPUs "cuda", and `torch.accelerator` is
// missing before 2.6.
constexpr const char* kCountDevices = R"(
import os, sys, torch
names = {"gpu": ["cuda"], "xpu": ["xpu"], "auto": ["accelerator", "cuda", "xpu"]}[sys.argv[1]]
modules = [getattr(torch, name) for name in names if hasattr(torch, name)]
count = next((module.device_count() for module in modules if module.is_available()), 0)
print("\n", count, flush=True)
os._exit(0)
)";

}  // namespace

bool HasAmdOrIntelGpu() {
  namespace fs = std::filesystem;
  std::error_code error;
  for (fs::directory_iterator it("/sys/class/drm", error), end; !error && it != end;
       it.increment(error)) {
    if (!it->path().filename().string().starts_with("renderD")) continue;
    const fs::path device = it->path() / "device";
    const std::string vendor = ReadFile(device / "vendor").value_or("");
    std::error_code ignored;
    const bool is_in_intel_cpu = fs::read_symlink(device, ignored).filename() == "0000:00:02.0";
    if (vendor == "0x1002\n" || (vendor == "0x8086\n" && !is_in_intel_cpu)) return true;
  }
  return false;
}

absl::StatusOr<int> CountDevicesWithTorch(const std::string& kind) {
  MUSTER_ASSIGN_OR_RETURN(const std::string python, FindPython());
  const Fd file(memfd_create("device-count", MFD_CLOEXEC));
  ChildOptions options = {{python, "-c", kCountDevices, kind}};
  options.descriptors = {{STDOUT_FILENO, file.get()}, {STDERR_FILENO, file.get()}};
  MUSTER_ASSIGN_OR_RETURN(Child child, Child::Start(options));
  const std::optional<int> status = child.Wait(Now() + kTorchImportTimeout);
  const std::string output = ReadFile(absl::StrCat("/proc/self/fd/", file.get())).value_or("");
  absl::string_view last_line = absl::StripTrailingAsciiWhitespace(output);
  last_line.remove_prefix(last_line.rfind('\n') + 1);
  if (int count = 0; status == 0 && absl::SimpleAtoi(last_line, &count)) return count;
  return Failure(absl::StrCat(Printable(python), " ",
                              status ? DescribeExit(*status) : "did not import PyTorch in time"))
      .Note(Printable(last_line));
}

}  // namespace muster::launcher
