#include "check/probes/rdma_ports.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/file_io.h"
#include "base/message_text.h"

namespace muster::check {
namespace {

constexpr absl::string_view kAmazonVendorId = "0x1d0f";

std::set<std::filesystem::path> EntriesOf(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> entries;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error))
    entries.insert(entry);
  return entries;
}

std::string ReadLine(const std::filesystem::path& path) {
  return Printable(absl::StripAsciiWhitespace(ReadFile(path).value_or("unknown")));
}

}  // namespace

std::vector<std::pair<RdmaPort, std::filesystem::path>> ListRdmaPorts() {
  std::vector<std::pair<RdmaPort, std::filesystem::path>> ports;
  for (const auto& device : EntriesOf("/sys/class/infiniband")) {
    if (absl::EndsWith(ReadLine(device / "node_type"), "RNIC")) continue;
    for (const auto& folder : EntriesOf(device / "ports")) {
      RdmaPort port;
      port.set_name(
          Printable(absl::StrCat(device.filename().string(), ":", folder.filename().string())));
      // These files read "4: ACTIVE" and "400 Gb/sec (4X NDR)".
      const std::string state = ReadLine(folder / "state");
      const std::string rate = ReadLine(folder / "rate");
      port.set_state(state.substr(state.rfind(' ') + 1));
      if (double number = 0; absl::SimpleAtod(rate.substr(0, rate.find(' ')), &number))
        port.set_rate(number);
      port.set_efa(ReadLine(device / "device/vendor") == kAmazonVendorId);
      ports.emplace_back(std::move(port), folder);
    }
  }
  return ports;
}

}  // namespace muster::check
