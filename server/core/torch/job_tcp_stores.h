// A job's key spaces for PyTorch: the one that shares the job's keys, and one for each attempt.
#pragma once

#include <map>
#include <string>

#include "server/core/torch/tcp_store.h"

namespace muster::core::torch {

class JobTcpStores {
 public:
  JobTcpStores(Context& context, std::string job, KeySpace& keys);

  TcpStore& shared() { return shared_; }
  // Returns the new attempt's prefix: `saved`, unless that is empty. Earlier attempts' spaces last
  // only while they are in use.
  std::string StartAttempt(const std::string& saved);
  // Null unless `prefix` is the latest attempt's.
  TcpStore* Find(absl::string_view prefix);

  std::vector<LinkId> links() const;
  bool in_use() const;
  bool has_queues() const { return shared_.has_queues(); }
  void AddStatus(v1::JobStatus& status, bool list_clients) const;

 private:
  Context& context_;
  const std::string job_;
  Quota& quota_;
  TcpStore shared_;
  std::string latest_;
  // By prefix.
  std::map<std::string, TcpStore> of_attempts_;
};

}  // namespace muster::core::torch
