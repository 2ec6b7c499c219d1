#include "check/run/nccl_log_parser.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/message_text.h"

namespace muster::check {
namespace {

constexpr absl::string_view kNcclWarningMark = " NCCL WARN ";
constexpr int kRemarksMax = 3;
// The rate that NCCL plans with when its search for rings fails. It does not describe any link.
constexpr double kFallbackChannelRate = 0.1;

void AddAdapter(const std::string& name, bool supports_gpudirect, Transport& transport) {
  const auto& known = transport.adapters();
  if (std::any_of(known.begin(), known.end(), [&](const auto& a) { return a.name() == name; }))
    return;
  Transport::Adapter& adapter = *transport.add_adapters();
  adapter.set_name(name);
  adapter.set_supports_gpudirect(supports_gpudirect);
}

void AddRemark(const std::string& line, Transport& transport) {
  const auto& known = transport.remarks();
  if (known.size() < kRemarksMax && std::find(known.begin(), known.end(), line) == known.end())
    transport.add_remarks(line);
}

void ReadLogLine(const std::string& line, Transport& transport) {
  static const RE2 kNetwork("^Using network (.+)");
  static const RE2 kProvider(R"(^NET/OFI Selected [Pp]rovider is ([\w;]+))");
  static const RE2 kAdapter(R"(^NET/.* GPU Direct RDMA (Enabled|Disabled) for HCA \d+ '(.*)')");
  static const RE2 kAdapterRate(R"(\+ NET\[([\d.]+)\] - NET/([\w-]+))");
  static const RE2 kChannel(R"(^Channel .* via NET/)");
  // Pattern 4 is the ring. The two rates are one channel's, within a node and between nodes.
  static const RE2 kRings(
      R"(^Pattern 4, crossNic \d+, nChannels (\d+), bw ([\d.]+)/([\d.]+), type (\w+)/)");
  static const RE2 kRemark(
      "Failed to open libibverbs|^NET/IB : No device found|^NET/IB : Unable to open device|"
      "^NET/Plugin ?: (No plugin found|Could not find)|^NET/OFI .*(No eligible|[Ff]ailed)");

  std::string first;
  std::string second;
  double within = 0;
  double between = 0;
  int channels = 0;
  if (RE2::PartialMatch(line, kChannel)) {
    transport.set_used_network(true);
    if (absl::StrContains(line, "/GDRDMA")) transport.set_used_gpudirect(true);
  } else if (RE2::PartialMatch(line, kNetwork, &first)) {
    transport.set_network(first);
  } else if (RE2::PartialMatch(line, kProvider, &first)) {
    transport.set_provider(first);
  } else if (RE2::PartialMatch(line, kAdapter, &first, &second)) {
    AddAdapter(second, first == "Enabled", transport);
  } else if (RE2::PartialMatch(line, kAdapterRate, &between, &first)) {
    (*transport.mutable_adapter_rates())[first] = between;
  } else if (RE2::PartialMatch(line, kRings, &channels, &within, &between, &first)) {
    const double rate = std::min(within, between);
    if (rate > kFallbackChannelRate) transport.set_planned_busbw(channels * rate);
    transport.set_through_cpu(first == "PHB" || first == "SYS");
  } else if (RE2::PartialMatch(line, kRemark)) {
    AddRemark(line, transport);
  }
}

}  // namespace

EnvironmentChanges NcclLogSettings() {
  return {{"NCCL_DEBUG", "INFO"},
          {"NCCL_DEBUG_SUBSYS", "INIT,NET,GRAPH,ENV,BOOTSTRAP"},
          {"NCCL_DEBUG_FILE", ""}};
}

void ReadNcclLog(absl::string_view log, Transport& transport) {
  for (const absl::string_view line : absl::StrSplit(log, '\n')) {
    for (const absl::string_view mark : {kNcclInfoMark, kNcclWarningMark}) {
      if (const size_t at = line.find(mark); at != absl::string_view::npos)
        ReadLogLine(Printable(line.substr(at + mark.size())), transport);
    }
  }
}

std::string LastNcclWarning(absl::string_view log) {
  const size_t at = log.rfind(kNcclWarningMark);
  if (at == absl::string_view::npos) return "";
  const absl::string_view rest = log.substr(at + kNcclWarningMark.size());
  return Printable(rest.substr(0, rest.find('\n')));
}

}  // namespace muster::check
