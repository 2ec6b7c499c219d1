// The things that happen in a store and matter. Each is one line of its log, and counts in
// /metrics.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace muster::core {

struct Event {
  // Those from kAttemptFailed on are warnings.
  enum class Type {
    kStore,
    kAttemptStarted,
    kAttemptRestored,
    kAttemptEnded,
    kMemberBack,
    kJobReset,
    kJobExpired,
    kAttemptFailed,
    kMemberLost,
    kTimeout,
    kRefusal,
    kTorchProblem,
    kCallerProblem,
    kStoreProblem,
  };
  // By type. Users' log filters and dashboards depend on these.
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"store", "attempt_started", "attempt_restored", "attempt_ended", "member_back", "job_reset",
       "job_expired", "attempt_failed", "member_lost", "timeout", "refusal", "torch_problem",
       "caller_problem", "store_problem"});

  std::string_view name() const { return kNames.at(static_cast<size_t>(type)); }
  bool is_warning() const { return type >= Type::kAttemptFailed; }

  Type type;
  // One printable line.
  std::string text;
  // Empty for what concerns no job.
  std::string job = {};
};

}  // namespace muster::core
