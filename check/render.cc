#include "check/render.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/console.h"
#include "base/error.h"
#include "base/rank_set.h"
#include "base/table.h"
#include "base/text.h"
#include "base/time.h"

namespace muster::check {
namespace {

constexpr int kListedPidsMax = 8;

std::string Verdict(const Report& report) {
  const std::string world = absl::StrCat(Count(report.world_size(), "rank"), " on ",
                                         Count(static_cast<uint64_t>(report.nodes_size()), "node"));
  const char* backend = report.backend() == "nccl" ? "NCCL" : "TCP";
  if (report.passed()) {
    return absl::StrCat(Paint(STDOUT_FILENO, Colour::kGreen, "passed:"), " ", world,
                        " met, and every element of four collectives over ", backend, " was right");
  }
  const bool started = report.nodes(0).worker_pids_size() > 0;
  return absl::StrCat(Paint(STDOUT_FILENO, Colour::kRed, "failed:"), " ",
                      started ? absl::StrCat("the self-test of ", world, " over ", backend)
                              : "not every node is fit for the self-test, so it was not run");
}

std::string Caveats(const Report& report) {
  std::string text;
  if (report.backend() != "nccl" && report.nodes(0).worker_pids_size() > 0) {
    text += "no GPU was tested: the collectives ran in host memory\n";
  }
  if (report.passed() && report.world_size() == 1) {
    text += "no link was tested: a single rank only copies memory\n";
  }
  for (const std::string& warning : report.warnings()) {
    absl::StrAppend(&text, Paint(STDOUT_FILENO, Colour::kYellow, "warning:"), " ",
                    Printable(warning), "\n");
  }
  return text;
}

std::string DescribeGpus(const Node& node) {
  if (node.gpus().empty()) return "-";
  const bool alike = std::all_of(node.gpus().begin(), node.gpus().end(), [&node](const Gpu& gpu) {
    return gpu.name() == node.gpus(0).name();
  });
  return absl::StrCat(node.gpus_size(), " x ", alike ? node.gpus(0).name() : "mixed models");
}

std::string NodeTable(const Report& report) {
  Table table({"host", "ranks", "worker pids", "GPUs", "NCCL"});
  for (const Node& node : report.nodes()) {
    const bool listed = node.worker_pids_size() > 0 && node.worker_pids_size() <= kListedPidsMax;
    table.Add({node.host(), RankSet::Span(node.first_rank(), node.workers()).ToString(),
               listed ? absl::StrJoin(node.worker_pids(), ",") : "-", DescribeGpus(node),
               node.nccl_version().empty()
                   ? "-"
                   : absl::StrCat(node.nccl_version(), " (", node.nccl_path(), ")")});
  }
  return table.Render();
}

std::string PhaseTable(const Report& report) {
  Table table({"phase", "time", "size", "algbw", "busbw"});
  for (const Phase& phase : report.phases()) {
    std::vector<std::string> row = {phase.name(), DescribeDuration(absl::Seconds(phase.seconds()))};
    if (phase.bytes() > 0) {
      row.push_back(FormatBytes(static_cast<uint64_t>(phase.bytes())));
      row.push_back(absl::StrFormat("%.2f GB/s", phase.algbw()));
      row.push_back(absl::StrFormat("%.2f GB/s", phase.busbw()));
    }
    table.Add(std::move(row));
  }
  return table.Render();
}

}  // namespace

std::string Render(const Report& report) {
  std::string text = absl::StrCat(Verdict(report), "\n", Caveats(report));
  for (const Finding& finding : report.findings()) {
    Error error = Failure(finding.message());
    for (const std::string& note : finding.notes()) error.Note(note);
    absl::StrAppend(&text, "\n", error.Hint(finding.hint()).Text(), "\n");
  }
  absl::StrAppend(&text, "\n", NodeTable(report));
  if (!report.phases().empty()) absl::StrAppend(&text, "\n", PhaseTable(report));
  return text;
}

}  // namespace muster::check
