#include "server/web/overview.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "base/time.h"
#include "base/version.h"
#include "proto/describe.h"

namespace muster::web {
namespace {

using nlohmann::json;

constexpr size_t kShownJobsMax = 200;
constexpr size_t kShownEventsMax = 30;
constexpr size_t kShownWaitsMax = 8;
constexpr size_t kShownLineBytes = 2000;
constexpr size_t kVerdictBytesMax = size_t{1} << 20;

std::string Line(absl::string_view text) {
  return Printable(text.substr(0, kShownLineBytes)) + (text.size() > kShownLineBytes ? "..." : "");
}

json ToJson(const v1::Problem& problem) {
  json notes = json::array();
  for (const std::string& note : problem.notes()) notes.push_back(Line(note));
  return {{"message", Line(problem.message())}, {"notes", std::move(notes)}};
}

json ToJson(const Chronicle::Entry& entry) {
  return {{"time", FormatClock(entry.time)},
          {"warning", entry.event.is_warning()},
          {"text", Line(entry.event.text)}};
}

json ToJson(const core::JobSummary& job) {
  return {{"name", job.name},
          {"label", Printable(job.name)},
          {"phase", core::JobSummary::kPhaseNames.at(static_cast<size_t>(job.phase))},
          {"ranks", job.ranks}};
}

// `awaited` holds the ranks that some collective waits for.
const char* StateOf(const core::RankCell& tile, const RankSet& awaited) {
  switch (tile.presence) {
    case v1::ALIVE:
      if (awaited.Intersects(tile.ranks)) return "late";
      return tile.waiting.empty() ? "alive" : "waiting";
    case v1::EXITED:
      return "exited";
    case v1::LOST:
      return "lost";
    default:
      return "missing";
  }
}

// Rows of [host, first rank or -1, count, state, what it waits for], in the order of their ranks.
json Grid(std::vector<core::RankCell>& tiles, const v1::JobStatus& status) {
  RankSet awaited;
  for (const v1::Problem& wait : status.waits()) {
    for (const v1::MemberState& missing : wait.missing()) {
      awaited.Add(RankSet::Parse(missing.ranks()).value_or(RankSet()));
    }
  }
  std::sort(tiles.begin(), tiles.end(), [](const core::RankCell& a, const core::RankCell& b) {
    if (a.ranks.empty() != b.ranks.empty()) return b.ranks.empty();
    if (!a.ranks.empty()) return a.ranks.first() < b.ranks.first();
    return a.host.empty() != b.host.empty() ? b.host.empty() : NaturalLess(a.host, b.host);
  });
  json rows = json::array();
  for (const core::RankCell& tile : tiles) {
    const auto add = [&](int64_t first, uint32_t count) {
      rows.push_back(
          json::array({Line(tile.host), first, count, StateOf(tile, awaited), Line(tile.waiting)}));
    };
    if (tile.ranks.empty()) add(-1, tile.width);
    for (const auto& [begin, end] : tile.ranks.ranges()) add(begin, end - begin);
  }
  return rows;
}

// Only the fields of a check's report, so that a value that anyone else put there stays unseen.
json Verdict(const std::string& filed) {
  if (filed.size() > kVerdictBytesMax) return nullptr;
  const json report = json::parse(filed, nullptr, /*allow_exceptions=*/false);
  const auto text = [](const json& object, const char* name) {
    const auto field = object.find(name);
    return field != object.end() && field->is_string() ? Line(field->get<std::string>()) : "";
  };
  if (text(report, "verdict").empty() || text(report, "backend").empty()) return nullptr;
  json notes = json::array();
  if (const auto findings = report.find("findings"); findings != report.end()) {
    for (const json& finding : *findings) {
      if (notes.size() < kShownWaitsMax) notes.push_back(text(finding, "message"));
    }
  }
  return {{"verdict", text(report, "verdict")},
          {"backend", text(report, "backend")},
          {"notes", std::move(notes)}};
}

json DescribeJob(core::Store::JobView& glance, const Chronicle& chronicle) {
  const v1::JobStatus& status = glance.status;
  json job = ToJson(glance.summary);
  std::string facts = absl::StrCat(Count(status.keys(), "key"), ", ", FormatBytes(status.bytes()));
  if (status.has_attempt()) {
    facts = absl::StrCat("attempt ", status.attempt().number(), " of run ", status.run_id(), ", ",
                         Count(status.restart_count(), "restart"), ", ", facts);
  }
  job["facts"] = facts;
  job["waits"] = json::array();
  for (const v1::Problem& wait : status.waits()) {
    if (job["waits"].size() < kShownWaitsMax) job["waits"].push_back(ToJson(wait));
  }
  if (status.attempt().has_ending()) {
    job["ending"] = ToJson(DescribeEnding(status.name(), status.attempt()));
  }
  if (const auto* first = chronicle.FirstFailure(status.name(), status.run_id())) {
    job["first_failure"] = ToJson(*first);
  }
  job["verdict"] = Verdict(glance.verdict);
  job["grid"] = Grid(glance.cells, status);
  return job;
}

}  // namespace

std::string RenderOverview(const core::Store& store, const Chronicle& chronicle,
                           const core::Rights& rights, const std::optional<std::string>& job) {
  std::vector<core::JobSummary> jobs = store.Summarise();
  std::erase_if(jobs,
                [&rights](const core::JobSummary& each) { return !rights.Covers(each.name); });
  std::stable_sort(jobs.begin(), jobs.end(), [](const auto& a, const auto& b) {
    const bool over = a.phase > core::JobSummary::Phase::kRunning;
    // Jobs that are in use keep their places, so that the list does not jump under the pointer.
    return a.phase != b.phase ? a.phase < b.phase : over && a.last_used > b.last_used;
  });
  json overview = {{"version", std::string(Version())},
                   {"job_count", jobs.size()},
                   {"jobs", json::array()},
                   {"events", json::array()}};
  for (const core::JobSummary& summary : jobs) {
    if (overview["jobs"].size() < kShownJobsMax) overview["jobs"].push_back(ToJson(summary));
  }
  const std::string shown = job.value_or(jobs.empty() ? "" : jobs.front().name);
  if (auto glance = rights.Covers(shown) ? store.ViewJob(shown) : std::nullopt)
    overview["job"] = DescribeJob(*glance, chronicle);
  for (auto it = chronicle.recent().rbegin(); it != chronicle.recent().rend(); ++it) {
    if (overview["events"].size() == kShownEventsMax) break;
    if (!rights.Covers(it->event.job)) continue;
    if (it->event.job.empty() || it->event.job == shown) overview["events"].push_back(ToJson(*it));
  }
  return overview.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace muster::web
