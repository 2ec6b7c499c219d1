#include "server/core/jobs/job_table.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "server/core/common/summary_reuse.h"

namespace muster::core {
namespace {

constexpr size_t kSimilarJobsMax = 3;
constexpr size_t kListedJobsMax = 20;
constexpr absl::Duration kSweepDelay = absl::Seconds(1);

}  // namespace

JobTable::JobTable(Context& context) : context_(context) {
  context.similar_jobs = std::bind_front(&JobTable::FindSimilarJobs, this);
}

std::vector<std::string> JobTable::FindSimilarJobs(const std::string& name,
                                                   const v1::World& world) {
  if (!MayReuseSummary(jobs_.size(), context_.now - short_jobs_found_)) {
    short_jobs_.clear();
    short_jobs_found_ = context_.now;
    for (const auto& [other, job] : jobs_) {
      if (job.rendezvous().size() == 0) continue;
      const v1::World& wanted = job.wanted_world();
      // One more than is shown, because a job is not told of itself.
      std::vector<std::string>& names = short_jobs_[{wanted.min(), wanted.max(), wanted.unit()}];
      if (names.size() <= kSimilarJobsMax && !job.rendezvous().DescribeIfShortOf(wanted).empty()) {
        names.push_back(other);
      }
    }
  }
  std::vector<std::string> notes;
  for (const std::string& other : short_jobs_[{world.min(), world.max(), world.unit()}]) {
    const Job* job = Find(other);
    if (job == nullptr || other == name || notes.size() == kSimilarJobsMax) continue;
    if (std::string note = job->rendezvous().DescribeIfShortOf(world); !note.empty()) {
      notes.push_back(std::move(note));
    }
  }
  return notes;
}

torch::TcpStore* JobTable::FindAttemptTcpStore(absl::string_view prefix) {
  // A job's workers connect at about the same time.
  if (Job* job = Find(last_job_of_prefix_)) {
    if (torch::TcpStore* tcp_store = job->torch().Find(prefix)) return tcp_store;
  }
  for (auto& [name, job] : jobs_) {
    if (torch::TcpStore* tcp_store = job.torch().Find(prefix)) {
      last_job_of_prefix_ = name;
      return tcp_store;
    }
  }
  return nullptr;
}

size_t JobTable::CountConnectedMembers() const {
  size_t count = 0;
  for (const auto& [name, job] : jobs_) count += job.CountConnectedMembers();
  return count;
}

Job& JobTable::Get(const std::string& name) {
  return jobs_.try_emplace(name, context_, name).first->second;
}

absl::Status JobTable::CheckRoomFor(const std::string& name) const {
  const uint64_t limit = context_.options.limits.jobs;
  if (jobs_.size() < limit) return absl::OkStatus();
  if (const auto it = jobs_.find(name); it != jobs_.end() && !it->second.idle()) {
    return absl::OkStatus();
  }
  const auto busy = [](const auto& entry) { return !entry.second.idle(); };
  if (static_cast<uint64_t>(std::count_if(jobs_.begin(), jobs_.end(), busy)) < limit) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kResourceExhausted,
               absl::StrCat("job ", Quoted(name), " would pass the store's limit of ",
                            Count(limit, "job")))
      .Note("a job counts for as long as it has members, waiters or keys")
      .Hint(
          "`muster reset` those that are over, or give the store --expire-jobs-after or "
          "--max-jobs");
}

bool JobTable::IsAnyActive(bool including_auxiliary) const {
  return std::any_of(jobs_.begin(), jobs_.end(), [&](const auto& entry) {
    return entry.second.active() &&
           (including_auxiliary || !context_.options.IsAuxiliary(entry.first));
  });
}

Job* JobTable::Find(const std::string& name) {
  const auto it = jobs_.find(name);
  return it == jobs_.end() ? nullptr : &it->second;
}

absl::StatusOr<Job*> JobTable::FindJobOfLaunchers(const std::string& name, const Rights& rights) {
  if (Job* job = Find(name); job != nullptr && job->launchers().known()) return job;
  std::vector<std::pair<bool, std::string>> known;
  for (const auto& [other, job] : jobs_) {
    if (job.launchers().known() && rights.Covers(other))
      known.emplace_back(!job.launchers().RunGoesOn(), Quoted(other));
  }
  // Those that are running come first.
  std::sort(known.begin(), known.end());
  std::string list;
  for (size_t i = 0; i < std::min(known.size(), kListedJobsMax); ++i)
    absl::StrAppend(&list, i == 0 ? "" : ", ", known[i].second);
  if (known.size() > kListedJobsMax)
    absl::StrAppend(&list, " and ", known.size() - kListedJobsMax, " more");
  return UsageError(absl::StrCat("the store has no job ", Quoted(name), " of `muster run`"))
      .Note(known.empty() ? "it has no such job of any name" : "it has " + list)
      .Hint(known.empty() ? "" : "choose one with --job");
}

void JobTable::SweepSoon() {
  if (!jobs_.empty() && !sweep_.pending())
    sweep_ = context_.After(kSweepDelay, [this] { Sweep(); });
}

void JobTable::Expire() {
  const absl::Duration expiry = context_.options.limits.job_expiry;
  absl::Time next = absl::InfiniteFuture();
  for (auto& [name, job] : jobs_) {
    if (!job.unused()) job.MarkUsed();
    if (job.idle()) continue;
    if (job.last_used() + expiry > context_.now) {
      next = std::min(next, job.last_used() + expiry);
      continue;
    }
    context_.Log(Event::Type::kJobExpired, name,
                 absl::StrCat("job ", Quoted(name), " was not used for ", DescribeDuration(expiry),
                              ", so its ", Count(job.keys().size(), "key"), " expired"));
    context_.release_port(name);
    job.ClearKeys();
  }
  if (next != absl::InfiniteFuture()) expiry_ = context_.timers.At(next, [this] { SweepSoon(); });
}

void JobTable::Sweep() {
  if (context_.options.limits.job_expiry != absl::InfiniteDuration()) Expire();
  std::erase_if(jobs_, [](const auto& entry) {
    const Job& job = entry.second;
    return job.idle() && !job.has_history() && !job.remembers_runs();
  });
  std::vector<std::pair<absl::Time, std::string>> finished;
  for (const auto& [name, job] : jobs_) {
    if (job.idle()) finished.emplace_back(job.last_used(), name);
  }
  std::sort(finished.begin(), finished.end(), std::greater<>());
  for (size_t i = kFinishedJobsMax; i < finished.size(); ++i) {
    const auto job = jobs_.find(finished[i].second);
    job->second.ClearKeys();
    jobs_.erase(job);
  }
}

std::vector<JobSummary> JobTable::Summarise() const {
  std::vector<JobSummary> summaries;
  for (const auto& [name, job] : jobs_) {
    if (!job.idle() || job.has_history()) summaries.push_back(job.Summarise());
  }
  return summaries;
}

void JobTable::AddStatus(const std::string* name, const Rights& rights,
                         v1::StoreStatus& status) const {
  std::vector<const Job*> shown;
  const auto [begin, end] =
      name == nullptr ? std::pair(jobs_.begin(), jobs_.end()) : jobs_.equal_range(*name);
  for (auto it = begin; it != end; ++it) {
    const auto& [job_name, job] = *it;
    if (rights.Covers(job_name) && (!job.idle() || job.has_history())) shown.push_back(&job);
  }
  for (const Job* job : shown) *status.add_jobs() = job->Status(shown.size() == 1);
}

void JobTable::CheckInvariants(Invariants& invariants) const {
  for (const auto& [name, job] : jobs_) job.CheckInvariants(invariants);
}

}  // namespace muster::core
