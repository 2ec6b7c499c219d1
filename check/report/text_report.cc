#include "check/report/render_report.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/text_table.h"
#include "check/common/formatting.h"
#include "check/report/report_sections.h"

namespace muster::check {
namespace {

std::string RenderRows(const Rows& rows) {
  Table table(rows.front());
  for (size_t i = 1; i < rows.size(); ++i) table.Add(rows[i]);
  return "\n" + table.Render();
}

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

// Like Printable(), but keeps the line breaks.
std::string PrintableLines(const std::string& text) {
  return absl::StrJoin(absl::StrSplit(text, '\n'), "\n",
                       [](std::string* out, absl::string_view line) { *out += Printable(line); });
}

void AddText(Summary& summary, std::string text) { summary.add_text()->set_text(std::move(text)); }

// Adds a coloured label, and the text that follows it.
void AddLabelled(Summary& summary, Colour colour, std::string label, const std::string& text) {
  Summary::Text& part = *summary.add_text();
  part.set_text(std::move(label));
  part.set_colour(static_cast<uint32_t>(colour));
  AddText(summary, absl::StrCat(" ", text, "\n"));
}

}  // namespace

Summary MakeSummary(const Report& report) {
  Summary summary;
  summary.set_passed(report.passed());
  summary.set_good_hosts(report.good_hosts());
  summary.set_bad_hosts(report.bad_hosts());
  RankSet usable;
  for (int node = 0; node < report.nodes_size(); ++node) {
    if (report.nodes(node).usable()) usable.Add(RankSet::Of(static_cast<uint32_t>(node)));
  }
  summary.set_usable_nodes(usable.ToString());

  AddLabelled(summary, report.passed() ? Colour::kGreen : Colour::kRed,
              report.passed() ? "healthy:" : "failed:", Summarise(report));
  for (const Finding& finding : report.findings()) {
    Error error = Failure(finding.message());
    for (const std::string& note : finding.notes()) error.Note(note);
    AddText(summary, "\n");
    AddLabelled(summary, Colour::kRed, NameOf(finding.verdict()) + ":",
                error.Hint(finding.hint()).Text());
  }
  if (!report.passed()) {
    AddText(summary, absl::StrCat("\ngood hosts: ", OrDash(Printable(report.good_hosts())),
                                  "\nbad hosts:  ", OrDash(Printable(report.bad_hosts())), "\n"));
  }
  for (const std::string& warning : report.warnings()) {
    AddText(summary, "\n");
    AddLabelled(summary, Colour::kYellow, "warning:", PrintableLines(warning));
  }
  AddText(summary, RenderRows(NodeRows(report)));
  if (!report.gpu_speeds().empty()) AddText(summary, RenderRows(GpuSpeedRows(report)));
  if (!report.phases().empty()) AddText(summary, RenderRows(PhaseRows(report)));
  AddText(summary, absl::StrCat("\n", absl::StrJoin(Caveats(report), "\n"), "\n"));
  return summary;
}

std::string Render(const Summary& summary) {
  std::string text;
  for (const Summary::Text& part : summary.text()) {
    text += part.colour() == 0
                ? part.text()
                : Paint(STDOUT_FILENO, static_cast<Colour>(part.colour()), part.text());
  }
  return text;
}

}  // namespace muster::check
