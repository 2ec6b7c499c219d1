#include "server/core/job_table.h"

#include <algorithm>
#include <vector>

#include "base/limits.h"

namespace muster::core {
namespace {

constexpr absl::Duration kSweepDelay = absl::Seconds(1);

}  // namespace

Job& JobTable::Get(const std::string& name) {
  return jobs_.try_emplace(name, context_, name).first->second;
}

Job* JobTable::Find(const std::string& name) {
  const auto it = jobs_.find(name);
  return it == jobs_.end() ? nullptr : &it->second;
}

void JobTable::SweepSoon() {
  if (!jobs_.empty() && !sweep_.pending())
    sweep_ = context_.After(kSweepDelay, [this] { Sweep(); });
}

void JobTable::Sweep() {
  std::erase_if(
      jobs_, [](const auto& entry) { return entry.second.idle() && !entry.second.has_history(); });
  std::vector<std::pair<absl::Time, std::string>> finished;
  for (const auto& [name, job] : jobs_) {
    if (job.idle()) finished.emplace_back(job.last_used(), name);
  }
  std::sort(finished.begin(), finished.end(), std::greater<>());
  for (size_t i = kFinishedJobsMax; i < finished.size(); ++i) jobs_.erase(finished[i].second);
}

void JobTable::AddStatus(const std::string* name, v1::StoreStatus& status) const {
  std::vector<const Job*> shown;
  for (const auto& [job_name, job] : jobs_) {
    if ((name == nullptr || *name == job_name) && (!job.idle() || job.has_history())) {
      shown.push_back(&job);
    }
  }
  for (const Job* job : shown) *status.add_jobs() = job->Status(shown.size() == 1);
}

}  // namespace muster::core
