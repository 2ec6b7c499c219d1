// Detects two jobs that are about to start PyTorch on the same port, from their calls of `muster
// env`.
//
// Once they have connected, the TCPStore protocol cannot tell their ranks apart. Cutting off the
// second rank 0 at that point is too late if the first has already met the other job's ranks.
//
// Connections owns it. Only the thread that calls the Store may use it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/core/common/context.h"

namespace muster::core::torch {

class DuplicateRankZeroDetector {
 public:
  explicit DuplicateRankZeroDetector(Context& context) : context_(context) {}

  // Records the request's `rank_zero`. Returns a refusal if another process has announced itself as
  // rank 0.
  std::optional<v1::Problem> Announce(const std::string& job, const v1::TorchPortRequest& request);
  // Call this when a client connects. It fails while the ranks of two jobs may be about to connect.
  absl::Status Connect(const std::string& job);

 private:
  struct Start {
    v1::Process rank_zero;
    Timer forget;
    std::optional<v1::Problem> conflict = std::nullopt;
  };

  Context& context_;
  std::map<std::string, Start> by_job_;
};

}  // namespace muster::core::torch
