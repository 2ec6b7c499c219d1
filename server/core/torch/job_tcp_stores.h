// Holds the TcpStores of one job. One shares the job's keys, and each attempt has one with keys of
// its own.
//
// Each Job owns one. Only the thread that calls the Store may use it.
#pragma once

#include <map>
#include <string>

#include "server/core/torch/tcp_store.h"

namespace muster::core::torch {

class JobTcpStores {
 public:
  JobTcpStores(Context& context, std::string job, KeySpace& keys);

  TcpStore& shared() { return shared_; }
  // Returns the key prefix of a new attempt, which is `saved` unless that is empty. The TcpStores
  // of earlier attempts are dropped if nobody is connected to them.
  std::string StartAttempt(const std::string& saved);
  // Returns the latest attempt's TcpStore, or null if `prefix` is not that attempt's.
  TcpStore* Find(absl::string_view prefix);

  std::vector<LinkId> links() const;
  bool in_use() const;
  bool has_queues() const { return shared_.has_queues(); }
  void AddStatus(v1::JobStatus& status, bool list_clients) const;

  void CheckInvariants(Invariants& invariants) const;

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
