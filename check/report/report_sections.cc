#include "check/report/report_sections.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/message_text.h"
#include "base/time.h"
#include "check/common/formatting.h"
#include "check/common/probe_results.h"

namespace muster::check {

std::string Summarise(const Report& report) {
  const std::string nodes = Count(static_cast<uint64_t>(report.nodes_size()), "node");
  if (report.passed()) {
    return absl::StrCat(Count(report.world_size(), "rank"), " on ", nodes,
                        " met, and every element of four collectives over ",
                        report.backend() == "nccl" ? "NCCL" : "TCP", " was right",
                        report.speed_judged() ? "" : "; speed was not judged");
  }
  const auto usable = std::count_if(report.nodes().begin(), report.nodes().end(),
                                    [](const Node& node) { return node.usable(); });
  return absl::StrCat(Count(static_cast<uint64_t>(report.findings_size()), "finding"), "; ", usable,
                      " of the ", nodes, " that came can be used");
}

std::vector<std::string> Caveats(const Report& report) {
  std::vector<std::string> lines;
  if (report.backend() != "nccl" && report.rounds() > 0) {
    lines.emplace_back("no GPU was tested: the collectives ran in host memory");
  }
  if (report.world_size() == 1 && report.rounds() > 0) {
    lines.emplace_back("no link was tested: a single rank only copies memory");
  }
  if (report.links_possible() > 0) {
    lines.push_back(absl::StrCat(
        "of ", Count(report.links_possible(), "link"), ", ", report.links_dialled(),
        " were dialled and ", report.links_tested(), " ran a pair test",
        report.links_tested() < report.links_possible() ? "; --all-pairs tests every one" : ""));
  }
  for (const std::string& caveat : report.caveats()) lines.push_back(Printable(caveat));
  // The names of the skipped probes, keyed by the reason for skipping them.
  std::map<std::string, std::set<std::string>> skipped;
  for (const Node& node : report.nodes()) {
    for (const Probe& probe : node.probes()) {
      if (probe.result() == Probe::SKIPPED) skipped[probe.detail()].insert(probe.name());
    }
  }
  std::vector<std::string> parts;
  parts.reserve(skipped.size());
  for (const auto& [reason, names] : skipped)
    parts.push_back(absl::StrCat(absl::StrJoin(names, ", "), " (", reason, ")"));
  if (!parts.empty()) lines.push_back(Printable("skipped: " + absl::StrJoin(parts, "; ")));
  return lines;
}

Rows NodeRows(const Report& report) {
  std::map<std::vector<std::string>, std::vector<int>> alike;
  for (int index = 0; const Node& node : report.nodes()) {
    const auto gpus = node.traits().find(kGpusTrait);
    alike[{NameOf(node.verdict()), absl::StrCat(node.workers()),
           node.interfaces().empty() ? "-" : node.interfaces(0).name(),
           gpus == node.traits().end() ? "-" : gpus->second,
           node.network().empty() ? "-"
                                  : absl::StrCat(node.network(), ", GPUDirect RDMA ",
                                                 node.gpudirect_rdma() ? "on" : "off"),
           node.nccl_version().empty()
               ? "-"
               : absl::StrCat(node.nccl_version(), " (", node.nccl_path(), ")")}]
        .push_back(index++);
  }
  Rows rows = {{"hosts", "verdict", "workers", "interface", "GPUs", "network", "NCCL"}};
  for (const auto& [cells, nodes] : alike) {
    std::vector<std::string>& row = rows.emplace_back(cells);
    row.insert(row.begin(), NameNodes(report, nodes));
  }
  return rows;
}

Rows PhaseRows(const Report& report) {
  Rows rows = {{"on " + Count(report.group_size(), "rank"), "time", "size", "algbw", "busbw"}};
  for (const Phase& phase : report.phases()) {
    rows.push_back({phase.name(), DescribeDuration(absl::Seconds(phase.seconds()))});
    if (phase.bytes() == 0) continue;
    rows.back().insert(rows.back().end(),
                       {FormatBytes(static_cast<uint64_t>(phase.bytes())),
                        FormatBandwidth(phase.algbw()), FormatBandwidth(phase.busbw())});
  }
  return rows;
}

Rows GpuSpeedRows(const Report& report) {
  Rows rows = {{"deep test", "measured", "lowest", "median", "highest", "unit"}};
  const auto figure = [](double speed) { return absl::StrFormat("%.4g", speed); };
  for (const GpuSpeed& speed : report.gpu_speeds()) {
    rows.push_back({speed.test(), absl::StrCat(speed.count()), figure(speed.lowest()),
                    figure(speed.median()), figure(speed.highest()), speed.unit()});
  }
  return rows;
}

}  // namespace muster::check
