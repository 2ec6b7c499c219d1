// The part of Run that describes its attempt for `muster history`, and keeps what the run passes on
// to its next attempt: the excluded hosts and the launchers' record of failures.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/host_list.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "proto/attempt_result.h"
#include "proto/messages.h"
#include "server/core/launchers/run.h"

namespace muster::core {
namespace {

// These bound the size of one attempt's record.
constexpr size_t kHostsBytesMax = 2048;
constexpr size_t kLineBytesMax = 500;
constexpr size_t kDetailsBytesMax = 5000;
constexpr size_t kNotesMax = 8;

// Returns `text` as one printable line, which is cut short if it is long.
std::string Shorten(absl::string_view text, size_t bytes_max = kLineBytesMax) {
  const std::string line = Printable(text);
  return line.size() <= bytes_max ? line : Printable(line.substr(0, bytes_max)) + "...";
}

void AddEnding(const v1::Ending& ending, v1::AttemptRecord& record) {
  record.set_result(ResultOf(ending));
  record.set_cause(Shorten(ending.cause()));
  if (std::optional<v1::Culprit> culprit = CulpritOf(ending);
      culprit && culprit->ByteSizeLong() <= kDetailsBytesMax) {
    *record.mutable_culprit() = *std::move(culprit);
  }
  // The last lines of a traceback say the most, so those are kept.
  size_t bytes = 0;
  for (auto it = ending.details().rbegin(); it != ending.details().rend(); ++it) {
    std::string line = Shorten(*it);
    bytes += line.size() + sizeof(std::string);
    if (bytes > kDetailsBytesMax) break;
    record.add_details(std::move(line));
  }
  std::reverse(record.mutable_details()->pointer_begin(), record.mutable_details()->pointer_end());
}

}  // namespace

v1::AttemptRecord Run::Describe() const {
  v1::AttemptRecord record;
  record.set_run_id(attempt_.run_id());
  record.set_number(attempt_.number());
  *record.mutable_started() = attempt_.started();
  *record.mutable_duration() =
      ToProto(std::max(EndTime() - FromProto(attempt_.started()), absl::ZeroDuration()));
  record.set_hosts(ListHosts());
  record.set_node_count(attempt_.node_count());
  record.set_world_size(attempt_.world_size());
  record.mutable_notes()->Assign(notes_.begin(), notes_.end());
  if (ending_) {
    AddEnding(OwnEnding(), record);
    if (const uint32_t alike = FailedAlike().size(); alike > 1) {
      record.add_details(absl::StrCat("workers on ", alike, " of ", nodes_.size(),
                                      " nodes failed with this exit code and message"));
    }
  } else if (nodes_.in_contact().empty()) {
    record.set_result(v1::AttemptRecord::UNKNOWN);
    record.set_cause("the store lost contact with all its nodes");
  } else {
    record.set_result(v1::AttemptRecord::RUNNING);
  }
  return record;
}

const v1::Ending& Run::OwnEnding() const {
  return ending_before_stop_ && !succeeded() ? *ending_before_stop_ : ending_->ending();
}

const RankSet& Run::FailedAlike() const {
  static const RankSet& none = *new RankSet;
  if (!ending_ || !OwnEnding().has_failed_worker()) return none;
  const auto found = nodes_by_digest_.find(OwnEnding().failed_worker().digest());
  return found == nodes_by_digest_.end() ? none : found->second;
}

absl::Time Run::EndTime() const {
  return ending_ ? ended_at_ : quiet_since_.value_or(context_.now);
}

void Run::PassOn(v1::AttemptInfo& next) const {
  *next.mutable_run_started() = attempt_.run_started();
  *next.mutable_time_in_earlier_attempts() =
      ToProto(FromProto(attempt_.time_in_earlier_attempts()) + FromProto(Describe().duration()));
  *next.mutable_failures() = plan_ ? plan_->failures() : attempt_.failures();
}

void Run::SetHosts(std::vector<std::string> hosts) {
  hosts_ = Shorten(FoldHosts(std::move(hosts)), kHostsBytesMax);
}

std::string Run::ListHosts() const {
  if (!hosts_.empty()) return hosts_;
  std::vector<std::string> hosts;
  for (uint32_t node_rank = 0; node_rank < nodes_.size(); ++node_rank) {
    if (!nodes_[node_rank].host.empty()) hosts.push_back(nodes_[node_rank].host);
  }
  return Shorten(FoldHosts(std::move(hosts)), kHostsBytesMax);
}

void Run::AddNote(std::string note) {
  note = Shorten(note);
  if (!notes_.empty() && notes_.back() == note) return;
  if (notes_.size() == kNotesMax) notes_.erase(notes_.begin());
  notes_.push_back(std::move(note));
  record_.MarkChanged();
}

void Run::Exclude(const v1::Exclusion& exclusion) {
  v1::Exclusion& kept = history_.exclusions[exclusion.host()] = {};
  kept.set_host(exclusion.host());
  kept.set_evidence(exclusion.evidence());
  kept.set_reason(Shorten(exclusion.reason()));
  *kept.mutable_since() = exclusion.has_since() ? exclusion.since() : ToProto(context_.now);
  kept.set_store_id(context_.options.store_id);
  record_.MarkChanged();
  context_.Log(Event::Type::kHostExcluded, job_,
               absl::StrCat("job ", Quoted(job_), ": ", muster::Describe(kept)));
}

void Run::Readmit(const std::string& host, const std::string& reason) {
  history_.exclusions.erase(host);
  readmitted_.insert(host);
  record_.MarkChanged();
  context_.Log(Event::Type::kHostReadmitted, job_,
               absl::StrCat("job ", Quoted(job_), ": ", Printable(host),
                            " is no longer excluded: ", Shorten(reason)));
}

bool Run::RestoreExclusions(const v1::NodeReport& report) {
  const size_t known = history_.exclusions.size();
  for (const v1::Exclusion& exclusion : report.exclusions()) {
    if (!started_here_ && exclusion.store_id() != context_.options.store_id &&
        history_.exclusions.size() < kExclusionsMax &&
        !history_.exclusions.contains(exclusion.host()) &&
        !readmitted_.contains(exclusion.host())) {
      Exclude(exclusion);
    }
  }
  return history_.exclusions.size() > known;
}

bool Run::TakePlan(const v1::RestartPlan& plan) {
  if (!ending_ || (plan_ && (plan_->from_suspect() || !plan.from_suspect()))) return false;
  plan_.emplace();
  *plan_->mutable_failures() = plan.failures();
  plan_->set_from_suspect(plan.from_suspect());
  record_.MarkChanged();
  return plan.from_suspect();
}

}  // namespace muster::core
