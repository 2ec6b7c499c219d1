#include "server/web/metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/file_io.h"
#include "base/log_queue.h"
#include "base/version.h"

namespace muster::web {
namespace {

class MetricsWriter {
 public:
  // Starts a metric. It is a counter if its name ends in "_total", and otherwise a gauge.
  void Begin(std::string name, absl::string_view help) {
    name_ = std::move(name);
    absl::StrAppend(&text_, "# HELP ", name_, " ", help, "\n# TYPE ", name_,
                    name_.ends_with("_total") ? " counter\n" : " gauge\n");
  }
  // Adds a sample with one label to the metric that was started last.
  void Sample(absl::string_view label, std::string_view value, uint64_t number) {
    absl::StrAppend(&text_, name_, "{", label, "=\"", std::string(value), "\"} ", number, "\n");
  }
  // Writes a whole metric that has one sample and no labels.
  void Single(std::string name, absl::string_view help, const absl::AlphaNum& number) {
    Begin(std::move(name), help);
    absl::StrAppend(&text_, name_, " ", number, "\n");
  }
  const std::string& text() const { return text_; }

 private:
  std::string name_;
  std::string text_;
};

void AddJobs(const core::Store& store, MetricsWriter& out) {
  constexpr auto& kPhases = core::JobSummary::kPhaseNames;
  std::array<uint64_t, kPhases.size()> jobs{};
  uint64_t ranks = 0;
  uint64_t lost = 0;
  uint64_t keys = 0;
  uint64_t culprits = 0;
  uint64_t stragglers = 0;
  uint64_t stalled = 0;
  uint64_t excluded = 0;
  absl::Duration without_progress;
  std::array<uint64_t, v1::Diagnosis::STOPPED_RANK + 1> stalls{};
  for (const core::JobSummary& job : store.Summarise()) {
    const v1::Diagnosis& stall = job.watched.stall();
    if (static_cast<size_t>(stall.kind()) < stalls.size())
      ++stalls.at(static_cast<size_t>(stall.kind()));
    culprits += RankSet::Parse(stall.culprits()).value_or(RankSet()).size();
    stragglers += static_cast<uint64_t>(job.watched.stragglers_size());
    if (job.watched.has_stall()) stalled += job.ranks;
    excluded += static_cast<uint64_t>(job.watched.exclusions_size());
    without_progress = std::max(without_progress, job.time_without_progress);
    ++jobs.at(static_cast<size_t>(job.phase));
    ranks += job.ranks;
    lost += job.lost_ranks;
    keys += job.keys;
  }
  out.Begin("muster_jobs", "Jobs that the store holds, by state.");
  for (size_t i = 0; i < jobs.size(); ++i) out.Sample("state", kPhases.at(i), jobs.at(i));
  out.Single("muster_ranks", "Ranks in running attempts.", ranks);
  out.Single("muster_lost_ranks", "Ranks in running attempts that the store has lost.", lost);
  out.Begin("muster_stalled_jobs", "Jobs of `muster run` that make no progress, by diagnosis.");
  for (size_t kind = 1; kind < stalls.size(); ++kind) {
    const std::string name(v1::Diagnosis::Kind_Name(static_cast<v1::Diagnosis::Kind>(kind)));
    out.Sample("diagnosis", absl::AsciiStrToLower(name), stalls.at(kind));
  }
  out.Single("muster_stalled_ranks", "Ranks in stalled jobs.", stalled);
  out.Single("muster_time_since_progress_seconds",
             "The longest time for which any job has been stalled, or between attempts.",
             absl::StrFormat("%.3f", absl::ToDoubleSeconds(without_progress)));
  out.Single("muster_excluded_hosts", "Hosts that running jobs leave out.", excluded);
  out.Single("muster_culprit_ranks", "Ranks that hold up a stalled job.", culprits);
  out.Single("muster_straggler_ranks", "Ranks that the others keep waiting for.", stragglers);
  out.Single("muster_keys", "Keys in all jobs.", keys);
}

void AddRestarts(const core::Store::Stats& stats, MetricsWriter& out) {
  using Record = v1::AttemptRecord;
  out.Begin("muster_restarts_total", "Restarts of jobs, by how the last attempt had ended.");
  for (const Record::Result result :
       {Record::FAILED, Record::HUNG, Record::LOST_NODE, Record::PREEMPTED, Record::STOPPED,
        Record::RESTARTED, Record::RESIZED}) {
    const auto count = stats.restarts.find(result);
    out.Sample("after", absl::AsciiStrToLower(Record::Result_Name(result)),
               count == stats.restarts.end() ? 0 : count->second);
  }
}

void AddRole(const runtime::Engine& engine, MetricsWriter& out) {
  out.Single("muster_active", "0 for a standby, and otherwise 1.", engine.is_active() ? 1 : 0);
  const std::optional<v1::Replication>& replication = engine.store().replication();
  if (!replication) return;
  out.Single("muster_standbys", "Stores that stand by, as etcd last listed them.",
             replication->standbys_size());
  out.Single("muster_etcd_problem", "1 while the store cannot use etcd.",
             replication->problem().empty() ? 0 : 1);
}

void AddProcess(MetricsWriter& out) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const absl::Duration cpu =
      absl::DurationFromTimeval(usage.ru_utime) + absl::DurationFromTimeval(usage.ru_stime);
  out.Single("process_cpu_seconds_total", "User and system CPU time spent.",
             absl::StrFormat("%.3f", absl::ToDoubleSeconds(cpu)));
  int64_t total_pages = 0;
  int64_t resident_pages = 0;
  if (std::istringstream(ReadFile("/proc/self/statm").value_or("")) >> total_pages >>
      resident_pages) {
    out.Single("process_resident_memory_bytes", "Resident memory.",
               resident_pages * sysconf(_SC_PAGESIZE));
  }
}

}  // namespace

std::string RenderMetrics(const runtime::Engine& engine, const EventLog& event_log) {
  const core::Store::Stats stats = engine.store().stats();
  MetricsWriter out;
  out.Begin("muster_build_info", "Always 1, with the store's version.");
  out.Sample("version", std::string(Version()), 1);
  AddRole(engine, out);
  AddJobs(engine.store(), out);
  AddRestarts(stats, out);
  out.Begin("muster_clients", "Open gRPC sessions and calls, and PyTorch connections.");
  out.Sample("protocol", "grpc", stats.links);
  out.Sample("protocol", "pytorch", stats.torch_connections);
  out.Single("muster_requests_total", "gRPC requests received.", stats.requests);
  out.Single("muster_held_bytes", "Bytes that count against the limit.", stats.bytes);
  out.Single("muster_limit_bytes", "The value of --max-bytes.",
             engine.store().options().limits.bytes);
  out.Single("muster_commits_total", "Commits to the state folder, or to etcd.", engine.commits());
  out.Single("muster_disk_full",
             "1 while writes are refused for want of space on the disk, or in etcd.",
             engine.is_full() ? 1 : 0);
  out.Begin("muster_events_total", "Lines logged, by event.");
  for (size_t i = 0; i < event_log.counts().size(); ++i) {
    out.Sample("event", core::Event::kNames.at(i), event_log.counts().at(i));
  }
  out.Single("muster_dropped_log_lines_total", "Lines that stderr did not take.",
             DroppedLogLines());
  AddProcess(out);
  return out.text();
}

}  // namespace muster::web
