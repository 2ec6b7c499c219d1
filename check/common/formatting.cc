#include "check/common/formatting.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/host_list.h"
#include "base/message_text.h"

namespace muster::check {

std::string NameNodes(const Report& report, const std::vector<int>& nodes) {
  std::vector<std::string> hosts;
  hosts.reserve(nodes.size());
  for (const int node : nodes) hosts.push_back(report.nodes(node).host());
  return Printable(FoldHosts(std::move(hosts)));
}

std::string NameGpu(const Node& node, uint32_t gpu) {
  const Gpu& card = node.gpus(static_cast<int>(gpu));
  return absl::StrCat("GPU ", gpu, " (", card.uuid(), ", ", card.bus_id(), ")");
}

std::string DescribeProbe(const Node& node, const Probe& probe) {
  return absl::StrCat(probe.has_gpu() ? NameGpu(node, probe.gpu()) + ", " : "", probe.name(), ": ",
                      probe.detail());
}

std::string ModelOf(const Node& node) {
  std::set<std::string> names;
  for (const Gpu& gpu : node.gpus()) names.insert(gpu.name());
  return absl::StrJoin(names, " and ");
}

std::string NameOf(Verdict verdict) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(Verdict_Name(verdict)), {{"_", " "}});
}

std::string FormatBandwidth(double gigabytes_per_second) {
  return absl::StrFormat("%.*f GB/s", gigabytes_per_second < 0.1 ? 4 : 2, gigabytes_per_second);
}

}  // namespace muster::check
