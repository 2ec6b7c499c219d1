#include "check/common/findings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "check/common/formatting.h"

namespace muster::check {

Finding& AddFinding(Report& report, Verdict verdict, const std::vector<int>& nodes,
                    const Error& error) {
  Finding& finding = *report.add_findings();
  finding.set_verdict(verdict);
  finding.set_message(absl::StrCat(NameNodes(report, nodes), nodes.empty() ? "" : ": ",
                                   Printable(error.headline())));
  for (const std::string& note : error.notes()) finding.add_notes(Printable(note));
  finding.set_hint(Printable(error.hint()));
  for (const int index : nodes) {
    Node& node = *report.mutable_nodes(index);
    node.set_verdict(std::max(node.verdict(), verdict));
    if (verdict >= BAD_NODE) node.set_blamed(true);
    finding.add_hosts(node.host());
  }
  return finding;
}

void BlameNode(Report& report, Verdict verdict, int node, const std::set<uint32_t>& gpus,
               const Error& error) {
  Finding& finding = AddFinding(report, verdict, {node}, error);
  report.mutable_nodes(node)->set_blamed(true);
  for (const uint32_t gpu : gpus) {
    finding.add_gpus(gpu);
    *finding.add_devices() = report.nodes(node).gpus(static_cast<int>(gpu));
  }
}

void AddWarning(Report& report, const std::vector<int>& nodes, Error error) {
  report.add_warnings(error.During(NameNodes(report, nodes)).Text());
}

}  // namespace muster::check
