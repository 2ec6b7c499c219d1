#include "server/core/job_table.h"

#include <algorithm>
#include <vector>

#include "base/limits.h"

namespace muster::core {
namespace {

constexpr size_t kNearMissesMax = 3;
constexpr absl::Duration kSweepDelay = absl::Seconds(1);

}  // namespace

JobTable::JobTable(Context& context) : context_(context) {
  context.near_misses = std::bind_front(&JobTable::FindNearMisses, this);
}

std::vector<std::string> JobTable::FindNearMisses(const std::string& name,
                                                  const v1::World& world) const {
  std::vector<std::string> notes;
  for (const auto& [other, job] : jobs_) {
    if (other == name || notes.size() == kNearMissesMax) continue;
    if (std::string note = job.lobby().DescribeIfShortOf(world); !note.empty()) {
      notes.push_back(std::move(note));
    }
  }
  return notes;
}

torch::Space* JobTable::FindTorchSpace(absl::string_view prefix) {
  for (auto& [name, job] : jobs_) {
    if (torch::Space* space = job.torch().Find(prefix)) return space;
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
