// All of a store's jobs. A job comes into being when it is first named, and is dropped when it
// holds nothing; the latest finished ones stay for `muster status`.
#pragma once

#include <map>
#include <string>

#include "server/core/job.h"

namespace muster::core {

class JobTable {
 public:
  explicit JobTable(Context& context);

  // The reference is good until the next timer fires.
  Job& Get(const std::string& name);
  Job* Find(const std::string& name);
  torch::Space* FindTorchSpace(absl::string_view prefix);
  size_t CountConnectedMembers() const;
  // Call after anything that may have left a job idle.
  void SweepSoon();

  // Of the job called `name`, or of all that have something to show if it is null.
  void AddStatus(const std::string* name, v1::StoreStatus& status) const;

 private:
  void Sweep();
  std::vector<std::string> FindNearMisses(const std::string& name, const v1::World& world) const;

  Context& context_;
  std::map<std::string, Job> jobs_;
  Timer sweep_;
};

}  // namespace muster::core
