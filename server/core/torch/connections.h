// The connections of PyTorch's clients: turns their bytes into requests, and finds each its space.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/core/jobs/job_table.h"
#include "server/core/torch/duplicate_rank_zero.h"
#include "server/core/torch/tcp_store.h"

namespace muster::core::torch {

// Why a PyTorch client is refused, for the log.
absl::Status NotAdmitted();

class Connections {
 public:
  Connections(Context& context, JobTable& jobs);
  ~Connections();

  void Open(const TorchOpened& opened);
  // Unless `write_refusal` is OK, a write costs the client its connection.
  void Receive(const TorchInput& input, const absl::Status& write_refusal);
  // Both are harmless for a link that is not one of these.
  void Close(LinkId link);
  void HangUp(LinkId link);
  void HangUpAll();

  DuplicateRankZeroDetector& rank_zero_detector() { return rank_zero_detector_; }
  size_t size() const { return connections_.size(); }
  bool has_served() const { return has_served_; }

 private:
  struct Connection;

  absl::Status Handle(Connection& connection, const Request& request);
  // Moves a connection to an attempt's space if `key` shows that it belongs there.
  absl::Status SelectAttemptStore(Connection& connection, absl::string_view key);

  Context& context_;
  JobTable& jobs_;
  DuplicateRankZeroDetector rank_zero_detector_{context_};
  absl::flat_hash_map<LinkId, std::unique_ptr<Connection>> connections_;
  // The newest connection in an attempt's space of each address and pid.
  std::map<std::pair<std::string, uint32_t>, LinkId> in_attempt_by_process_;
  bool has_served_ = false;
};

}  // namespace muster::core::torch
