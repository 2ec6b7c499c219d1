#include "check/report/render_report.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/error.h"
#include "base/message_text.h"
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

}  // namespace

std::string Render(const Report& report) {
  std::string text =
      absl::StrCat(Paint(STDOUT_FILENO, report.passed() ? Colour::kGreen : Colour::kRed,
                         report.passed() ? "healthy:" : "failed:"),
                   " ", Summarise(report), "\n");
  for (const Finding& finding : report.findings()) {
    Error error = Failure(finding.message());
    for (const std::string& note : finding.notes()) error.Note(note);
    absl::StrAppend(&text, "\n",
                    Paint(STDOUT_FILENO, Colour::kRed, NameOf(finding.verdict()) + ":"), " ",
                    error.Hint(finding.hint()).Text(), "\n");
  }
  if (!report.passed()) {
    absl::StrAppend(&text, "\ngood hosts: ", OrDash(Printable(report.good_hosts())),
                    "\nbad hosts:  ", OrDash(Printable(report.bad_hosts())), "\n");
  }
  for (const std::string& warning : report.warnings()) {
    absl::StrAppend(&text, "\n", Paint(STDOUT_FILENO, Colour::kYellow, "warning:"), " ",
                    PrintableLines(warning), "\n");
  }
  text += RenderRows(NodeRows(report));
  if (!report.gpu_speeds().empty()) text += RenderRows(GpuSpeedRows(report));
  if (!report.phases().empty()) text += RenderRows(PhaseRows(report));
  return absl::StrCat(text, "\n", absl::StrJoin(Caveats(report), "\n"), "\n");
}

}  // namespace muster::check
