// Holds all of a store's jobs. A job is created when a request first names it, and is dropped when
// it holds nothing or has expired. The latest finished jobs are kept for `muster status`.
//
// The Store owns it. Only the thread that calls the Store may use it.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "server/core/jobs/job.h"

namespace muster::core {

class JobTable {
 public:
  explicit JobTable(Context& context);

  // Returns the job, and creates it if need be. The reference is valid until the next timer fires.
  Job& Get(const std::string& name);
  Job* Find(const std::string& name);
  // Returns the job if `muster run` has used it, and otherwise an error that lists the jobs that it
  // has used and that `rights` cover.
  absl::StatusOr<Job*> FindJobOfLaunchers(const std::string& name, const Rights& rights);
  // Fails if creating the job `name` would pass the limit on jobs.
  absl::Status CheckRoomFor(const std::string& name) const;
  size_t size() const { return jobs_.size(); }
  bool IsAnyActive(bool including_auxiliary) const;
  torch::TcpStore* FindAttemptTcpStore(absl::string_view prefix);
  size_t CountConnectedMembers() const;
  // Schedules the dropping of idle jobs. Call it after anything that may have left a job idle.
  void SweepSoon();

  // Returns a summary of each job that has something to show.
  std::vector<JobSummary> Summarise() const;
  // Adds the status of the job called `name`, or of every job if `name` is null. Jobs that have
  // nothing to show, or that `rights` do not cover, are left out.
  void AddStatus(const std::string* name, const Rights& rights, v1::StoreStatus& status) const;

  void CheckInvariants(Invariants& invariants) const;

 private:
  void Sweep();
  void Expire();
  std::vector<std::string> FindSimilarJobs(const std::string& name, const v1::World& world);

  Context& context_;
  std::map<std::string, Job> jobs_;
  Timer sweep_;
  Timer expiry_;
  // A few of the jobs whose rendezvous lacks members, by the minimum, maximum and unit of their
  // world, and when they were found.
  std::map<std::tuple<uint32_t, uint32_t, int>, std::vector<std::string>> short_jobs_;
  absl::Time short_jobs_found_ = absl::InfinitePast();
  // The job in which FindAttemptTcpStore() last found a prefix.
  std::string last_job_of_prefix_;
};

}  // namespace muster::core
