// All of a store's jobs. A job comes into being when it is first named, and is dropped when it
// holds nothing or has expired; the latest finished ones stay for `muster status`.
#pragma once

#include <map>
#include <string>

#include "server/core/jobs/job.h"

namespace muster::core {

// Whether `job` is one of those that `muster check` makes for itself.
bool IsCheck(const std::string& job);

class JobTable {
 public:
  explicit JobTable(Context& context);

  // The reference is good until the next timer fires.
  Job& Get(const std::string& name);
  Job* Find(const std::string& name);
  // Fails if `name` would be one job too many.
  absl::Status CheckRoomFor(const std::string& name) const;
  size_t size() const { return jobs_.size(); }
  bool IsAnyActive(bool checks_count) const;
  torch::TcpStore* FindAttemptTcpStore(absl::string_view prefix);
  size_t CountConnectedMembers() const;
  // Call after anything that may have left a job idle.
  void SweepSoon();

  // Of all that have something to show.
  std::vector<JobSummary> Summarise() const;
  // Of the job called `name`, or of all that have something to show if it is null. Jobs that
  // `rights` do not cover are left out.
  void AddStatus(const std::string* name, const Rights& rights, v1::StoreStatus& status) const;

 private:
  void Sweep();
  void Expire();
  std::vector<std::string> FindSimilarJobs(const std::string& name, const v1::World& world) const;

  Context& context_;
  std::map<std::string, Job> jobs_;
  Timer sweep_;
  Timer expiry_;
};

}  // namespace muster::core
