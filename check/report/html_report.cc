// Renders the check's report as one HTML page, with a heat map of the bandwidth between nodes.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/message_text.h"
#include "base/time.h"
#include "check/common/formatting.h"
#include "check/report/render_report.h"
#include "check/report/report_sections.h"

namespace muster::check {
namespace {

constexpr absl::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>muster check</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 64em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em } h2 { font-size: 1.1em; margin-top: 1.8em } .good { color: #17692e } .bad { color: #b3261e }
section { border-left: 4px solid #b3261e; background: #fbf3f2; padding: .4em 1em; margin: .8em 0 }
section.warning { border-color: #b07a00; background: #fdf8ea; white-space: pre-wrap }
section p, section ul { margin: .3em 0 } code { background: #eef0f3; padding: .1em .3em } body { overflow-wrap: anywhere }
table { border-collapse: collapse; margin: .8em 0 } th, td { text-align: left; padding: .2em 1.4em .2em 0; border-bottom: 1px solid #dde1e6 }
svg { max-width: 100%; height: auto; font-size: 12px } .key { display: inline-block; width: 1em; height: 1em; vertical-align: -.15em; margin: 0 .3em 0 1em }
</style>
)";
constexpr const char* kFailedColour = "#b3261e";
constexpr const char* kSlowColour = "#e08a00";
constexpr const char* kUntestedColour = "#f1f2f4";

// Escapes `text` for HTML, and keeps any line breaks.
std::string Html(absl::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string HtmlTable(const Rows& rows) {
  std::string html = "<table>";
  for (const char* tag = "th"; const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row)
      absl::StrAppend(&html, "<", tag, ">", Html(Printable(cell)));
    tag = "td";
  }
  return html + "</table>\n";
}

// Returns a colour that runs from pale, for a `share` of 0, to dark, for 1.
std::string Shade(double share) { return absl::StrFormat("hsl(212,70%%,%.0f%%)", 88 - 58 * share); }

class HeatMap {
 public:
  explicit HeatMap(const Report& report)
      : report_(report), cell_(std::clamp(820.0 / report.nodes_size(), 1.0, 64.0)) {
    for (const Link& link : report.links()) best_ = std::max(best_, link.busbw());
  }

  std::string Render() const {
    const double side = cell_ * report_.nodes_size();
    std::string svg = absl::StrFormat(
        R"(<svg role="img" aria-label="Bus bandwidth between nodes" width="%1$.0f" viewBox="%2$d %2$d %1$.0f %1$.0f">)"
        R"(<rect width="%3$g" height="%3$g" fill="%4$s"/>)",
        side + kMargin, -kMargin, side, kUntestedColour);
    for (const Link& link : report_.links())
      svg += Cell(link, link.a(), link.b()) + Cell(link, link.b(), link.a());
    return absl::StrCat(Legend(), svg, Labels(), "</svg>\n");
  }

 private:
  static constexpr int kMargin = 110;
  static constexpr double kLabelHeight = 14;
  static constexpr size_t kLabelBytes = 15;

  std::string Host(uint32_t node) const {
    return Printable(report_.nodes(static_cast<int>(node)).host());
  }

  std::string Cell(const Link& link, uint32_t row, uint32_t column) const {
    std::string colour = Shade(best_ > 0 ? link.busbw() / best_ : 0);
    if (link.verdict() != HEALTHY)
      colour = link.verdict() == BAD_LINK ? kFailedColour : kSlowColour;
    const std::string words = link.verdict() == BAD_LINK ? "failed" : FormatBandwidth(link.busbw());
    const double inner = cell_ > 8 ? cell_ - 1 : cell_;
    std::string svg = absl::StrFormat(
        R"(<rect x="%g" y="%g" width="%g" height="%g" fill="%s"><title>%s</title></rect>)",
        column * cell_, row * cell_, inner, inner, colour,
        Html(absl::StrCat(Host(row), " and ", Host(column), ": ", words)));
    if (cell_ < 44) return svg;
    const bool pale =
        link.verdict() == HEALTHY ? link.busbw() < best_ * 0.65 : link.verdict() != BAD_LINK;
    return svg + absl::StrFormat(R"(<text x="%g" y="%g" text-anchor="middle" fill="%s">%s</text>)",
                                 (column + 0.5) * cell_, (row + 0.5) * cell_ + 4,
                                 pale ? "#000" : "#fff", words.substr(0, words.find(' ')));
  }

  // Nodes with a finding are labelled first, and the rest where there is room.
  std::string Labels() const {
    std::string svg;
    std::vector<double> taken;
    for (const bool troubled : {true, false}) {
      for (int node = 0; node < report_.nodes_size(); ++node) {
        const double at = (node + 0.5) * cell_ + 4;
        if ((report_.nodes(node).verdict() != HEALTHY) != troubled ||
            std::any_of(taken.begin(), taken.end(),
                        [at](double other) { return std::abs(other - at) < kLabelHeight; })) {
          continue;
        }
        taken.push_back(at);
        const std::string host = Host(static_cast<uint32_t>(node));
        const std::string label =
            Html(Printable(host.substr(0, std::min(host.find('.'), kLabelBytes))));
        absl::StrAppendFormat(
            &svg,
            R"svg(<g fill="%1$s"><text x="-6" y="%2$g" text-anchor="end">%3$s</text>)svg"
            R"svg(<text transform="rotate(-90)" x="6" y="%2$g">%3$s</text></g>)svg",
            troubled ? kFailedColour : "#1b1f24", at, label);
      }
    }
    return svg;
  }

  std::string Legend() const {
    std::string html = "<p>All-reduce bus bandwidth of each pair:";
    for (const auto& [colour, words] :
         std::vector<std::pair<std::string, std::string>>{{Shade(0.5), FormatBandwidth(best_ / 2)},
                                                          {Shade(1), FormatBandwidth(best_)},
                                                          {kSlowColour, "slow or flaky"},
                                                          {kFailedColour, "failed"},
                                                          {kUntestedColour, "not tested"}}) {
      absl::StrAppend(&html, R"(<span class="key" style="background:)", colour, R"("></span>)",
                      words);
    }
    return html + "</p>";
  }

  const Report& report_;
  const double cell_;
  double best_ = 0;
};

}  // namespace

std::string RenderHtml(const Report& report) {
  std::string html =
      absl::StrCat(kHead, "<h1><span class=", report.passed() ? "good>healthy" : "bad>failed",
                   ":</span> ", Html(Summarise(report)), "</h1>\n");
  for (const Finding& finding : report.findings()) {
    absl::StrAppend(&html, "<section><p><b>", NameOf(finding.verdict()), ": ",
                    Html(finding.message()), "</b><ul>");
    for (const std::string& note : finding.notes()) absl::StrAppend(&html, "<li>", Html(note));
    absl::StrAppend(&html, "</ul><p>", finding.hint().empty() ? "" : "Next: ", Html(finding.hint()),
                    "</section>\n");
  }
  for (const std::string& warning : report.warnings()) {
    absl::StrAppend(&html, "<section class=warning>", Html(warning), "</section>\n");
  }
  for (const auto& [name, hosts] :
       {std::pair("Good", report.good_hosts()), std::pair("Bad", report.bad_hosts())}) {
    if (!hosts.empty())
      absl::StrAppend(&html, "<p>", name, " hosts: <code>", Html(Printable(hosts)), "</code>\n");
  }
  if (!report.links().empty()) absl::StrAppend(&html, "<h2>Links</h2>", HeatMap(report).Render());
  absl::StrAppend(&html, "<h2>Nodes</h2>", HtmlTable(NodeRows(report)));
  if (!report.gpu_speeds().empty())
    absl::StrAppend(&html, "<h2>GPUs</h2>", HtmlTable(GpuSpeedRows(report)));
  if (!report.phases().empty())
    absl::StrAppend(&html, "<h2>The group</h2>", HtmlTable(PhaseRows(report)));
  html += "<h2>Coverage</h2><ul>";
  for (const std::string& caveat : Caveats(report)) absl::StrAppend(&html, "<li>", Html(caveat));
  return absl::StrCat(html, "<li>", Count(report.rounds(), "round"), " in ",
                      DescribeDuration(absl::Seconds(report.seconds())), "</ul></html>\n");
}

}  // namespace muster::check
