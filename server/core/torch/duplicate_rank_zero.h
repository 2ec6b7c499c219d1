// Notices two jobs that are about to start on one port, from their calls of `muster env`.
//
// Once they have connected, PyTorch's protocol cannot tell their ranks apart. Cutting off a second
// rank 0 then comes too late if the first has already met the other job's ranks.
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

  // Takes note of the request's `rank_zero`. Returns the refusal if there is another.
  std::optional<v1::Problem> Announce(const std::string& job, const v1::TorchPortRequest& request);
  // Call when a client connects. Fails while the ranks of two jobs may be on their way.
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
