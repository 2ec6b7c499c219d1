#include "check/probes/gpu_counts.h"

#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/file_io.h"

namespace muster::check {

uint32_t CountInstalledGpus() {
  uint32_t count = 0;
  std::error_code error;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", error)) {
    if (absl::StartsWith(ReadFile(device.path() / "vendor").value_or(""), "0x10de") &&
        absl::StartsWith(ReadFile(device.path() / "class").value_or(""), "0x03")) {
      ++count;
    }
  }
  return count;
}

std::optional<uint32_t> CountAllowedGpus() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return std::nullopt;
  uint32_t count = 0;
  for (absl::string_view entry : absl::StrSplit(visible, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    if (uint32_t index = 0; !absl::SimpleAtoi(entry, &index) && !absl::StartsWith(entry, "GPU-") &&
                            !absl::StartsWith(entry, "MIG-")) {
      break;
    }
    ++count;
  }
  return count;
}

}  // namespace muster::check
