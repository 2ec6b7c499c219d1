#include "server/web/status_page_data.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/natural_order.h"
#include "base/time.h"
#include "base/version.h"
#include "proto/attempt_result.h"
#include "proto/describe.h"
#include "proto/messages.h"

namespace muster::web {
namespace {

using nlohmann::json;

constexpr size_t kShownJobsMax = 200;
constexpr size_t kShownEventsMax = 30;
constexpr size_t kShownWaitsMax = 8;
constexpr size_t kShownExclusionsMax = 16;
constexpr size_t kShownLineBytes = 2000;
constexpr size_t kVerdictBytesMax = size_t{1} << 20;

// Returns `text` made printable, and cut short if it is long.
std::string DisplayLine(absl::string_view text) {
  return Printable(text.substr(0, kShownLineBytes)) + (text.size() > kShownLineBytes ? "..." : "");
}

json ToJson(const v1::Problem& problem) {
  json notes = json::array();
  for (const std::string& note : problem.notes()) notes.push_back(DisplayLine(note));
  return {{"message", DisplayLine(problem.message())}, {"notes", std::move(notes)}};
}

json ToJson(const EventLog::Entry& entry) {
  return {{"time", FormatClock(entry.time)},
          {"warning", entry.event.is_warning()},
          {"text", DisplayLine(entry.event.text)}};
}

json ToJson(const core::JobSummary& job) {
  return {{"name", job.name},
          {"label", Printable(job.name)},
          {"phase", core::JobSummary::kPhaseNames.at(static_cast<size_t>(job.phase))},
          {"stalled", job.watched.has_stall()},
          {"ranks", job.ranks}};
}

RankSet ParseRanks(const std::string& text) { return RankSet::Parse(text).value_or(RankSet()); }

// Returns the cell's state, as a key of STATES in status_page.js. `awaited` holds the ranks that
// some collective is waiting for.
const char* StateOf(const core::RankCell& cell, const RankSet& awaited) {
  switch (cell.presence) {
    case v1::ALIVE:
      if (awaited.Intersects(cell.ranks)) return "late";
      return cell.waiting.empty() ? "alive" : "waiting";
    case v1::EXITED:
      return "exited";
    case v1::LOST:
      return "lost";
    default:
      return "missing";
  }
}

// Returns a row for each run of consecutive ranks in a cell, in rank order. A row is [host, first
// rank or -1 if unknown, number of ranks, state, what they wait for].
json RankGrid(std::vector<core::RankCell>& cells, const v1::JobStatus& status) {
  RankSet awaited;
  for (const v1::Problem& wait : status.waits()) {
    for (const v1::MemberState& missing : wait.missing()) {
      awaited.Add(ParseRanks(missing.ranks()));
    }
  }
  std::sort(cells.begin(), cells.end(), [](const core::RankCell& a, const core::RankCell& b) {
    if (a.ranks.empty() != b.ranks.empty()) return b.ranks.empty();
    if (!a.ranks.empty()) return a.ranks.first() < b.ranks.first();
    return a.host.empty() != b.host.empty() ? b.host.empty() : NaturalLess(a.host, b.host);
  });
  // A launcher's cell holds all its node's ranks, of which a diagnosis may single out some.
  const RankSet culprits = ParseRanks(status.stall().culprits());
  const RankSet waiting = ParseRanks(status.stall().waiting()).Minus(culprits);
  RankSet stragglers;
  for (const v1::Straggler& straggler : status.stragglers()) {
    if (straggler.rank() < kWorldSizeMax) stragglers.Add(RankSet::Of(straggler.rank()));
  }
  json rows = json::array();
  for (const core::RankCell& cell : cells) {
    const auto add = [&](int64_t first, uint32_t count, const char* state) {
      rows.push_back(
          json::array({DisplayLine(cell.host), first, count, state, DisplayLine(cell.waiting)}));
    };
    if (cell.ranks.empty()) add(-1, cell.width, StateOf(cell, awaited));
    std::map<uint32_t, std::pair<uint32_t, const char*>> runs;
    RankSet rest = cell.ranks;
    const auto take = [&](const RankSet& ranks, const char* state) {
      const RankSet taken = rest.Intersection(ranks);
      for (const auto& [begin, end] : taken.ranges()) runs[begin] = {end - begin, state};
      rest.Remove(taken);
    };
    take(culprits, "late");
    if (cell.presence == v1::ALIVE) take(waiting, "waiting");
    if (cell.presence == v1::ALIVE) take(stragglers, "slow");
    take(cell.ranks, StateOf(cell, awaited));
    for (const auto& [first, run] : runs) add(first, run.first, run.second);
  }
  return rows;
}

// Returns the verdict, backend and findings of the report that `muster check` stored, or null if
// `stored` is no such report. Any client can write to that key, so nothing else in it is shown.
json VerdictToJson(const std::string& stored) {
  if (stored.size() > kVerdictBytesMax) return nullptr;
  const json report = json::parse(stored, nullptr, /*allow_exceptions=*/false);
  const auto text = [](const json& object, const char* name) {
    const auto field = object.find(name);
    return field != object.end() && field->is_string() ? DisplayLine(field->get<std::string>())
                                                       : "";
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

// Returns the latest run's attempts, with their places on its timeline from 0 to 1, or null if the
// job has no run of `muster run`.
json Timeline(const v1::JobHistory& history) {
  if (history.run_id().empty()) return nullptr;
  const absl::Duration length = std::max(FromProto(history.duration()), absl::Nanoseconds(1));
  json attempts = json::array();
  for (const v1::AttemptRecord& attempt : history.attempts()) {
    if (attempt.run_id() != history.run_id()) continue;
    const absl::Time started = FromProto(attempt.started());
    const absl::Duration duration = FromProto(attempt.duration());
    attempts.push_back(
        {{"number", attempt.number()},
         {"start", absl::FDivDuration(started - FromProto(history.started()), length)},
         {"width", absl::FDivDuration(duration, length)},
         {"started", absl::FormatTime("%F %T UTC", started, absl::UTCTimeZone())},
         {"duration", DescribeDuration(duration)},
         {"hosts", attempt.hosts()},
         {"result", absl::AsciiStrToLower(v1::AttemptRecord::Result_Name(attempt.result()))},
         {"label", Describe(attempt.result())},
         {"culprit", attempt.has_culprit() ? DisplayLine(Describe(attempt.culprit())) : ""},
         {"cause", attempt.cause()},
         {"details", attempt.details()},
         {"notes", attempt.notes()}});
  }
  return {{"summary", DescribeRun(history)}, {"attempts", std::move(attempts)}};
}

json DescribeJob(core::Store::JobView& view, const EventLog& event_log) {
  const v1::JobStatus& status = view.status;
  json job = ToJson(view.summary);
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
  if (status.has_stall()) job["stall"] = ToJson(DescribeStall(status.stall()));
  job["stragglers"] = json::array();
  for (const v1::Straggler& straggler : status.stragglers()) {
    if (job["stragglers"].size() < kShownWaitsMax)
      job["stragglers"].push_back(DisplayLine(Describe(straggler)));
  }
  if (status.attempt().has_ending()) {
    job["ending"] = ToJson(DescribeEnding(status.name(), status.attempt()));
  }
  if (const auto* first = event_log.FirstFailure(status.name(), status.run_id())) {
    job["first_failure"] = ToJson(*first);
  }
  job["exclusions"] = json::array();
  for (const v1::Exclusion& exclusion : status.exclusions()) {
    if (job["exclusions"].size() < kShownExclusionsMax)
      job["exclusions"].push_back(Describe(exclusion));
  }
  job["timeline"] = Timeline(view.attempts);
  job["verdict"] = VerdictToJson(view.history_value);
  job["grid"] = RankGrid(view.cells, status);
  return job;
}

}  // namespace

std::string RenderStatusPageData(const runtime::Engine& engine, const EventLog& event_log,
                                 const core::Rights& rights,
                                 const std::optional<std::string>& job) {
  const core::Store& store = engine.store();
  const bool is_active = engine.is_active();
  std::vector<core::JobSummary> jobs;
  if (is_active) jobs = store.Summarise();
  std::erase_if(jobs,
                [&rights](const core::JobSummary& each) { return !rights.Covers(each.name); });
  std::stable_sort(jobs.begin(), jobs.end(), [](const auto& a, const auto& b) {
    const bool ended = a.phase > core::JobSummary::Phase::kRunning;
    // Only jobs that are not active are sorted by last use. Active jobs keep their order, so that
    // the list does not jump under the mouse pointer.
    return a.phase != b.phase ? a.phase < b.phase : ended && a.last_used > b.last_used;
  });
  json data = {{"version", std::string(Version())},
               {"job_count", jobs.size()},
               {"jobs", json::array()},
               {"events", json::array()}};
  for (const core::JobSummary& summary : jobs) {
    if (data["jobs"].size() < kShownJobsMax) data["jobs"].push_back(ToJson(summary));
  }
  const std::string shown = job.value_or(jobs.empty() ? "" : jobs.front().name);
  if (const std::optional<v1::Replication>& replication = store.replication()) {
    data["role"] = is_active ? "active, with " + DescribeStandbys(*replication) : "standby";
    if (!is_active) data["standby"] = DescribeStandby(*replication).notes(0);
  }
  if (auto view = is_active && rights.Covers(shown) ? store.ViewJob(shown) : std::nullopt)
    data["job"] = DescribeJob(*view, event_log);
  for (auto it = event_log.recent().rbegin(); it != event_log.recent().rend(); ++it) {
    if (data["events"].size() == kShownEventsMax) break;
    if (!rights.Covers(it->event.job)) continue;
    if (it->event.job.empty() || it->event.job == shown) data["events"].push_back(ToJson(*it));
  }
  return data.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace muster::web
