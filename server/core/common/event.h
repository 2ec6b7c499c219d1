// An event is something that happened in a store and matters to its operator. Each becomes one line
// of the log, and is counted in /metrics. Events are plain values.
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
    kHostReadmitted,
    kAttemptFailed,
    kMemberLost,
    kTimeout,
    kRefusal,
    kTorchProblem,
    kCallerProblem,
    kStoreProblem,
    kJobStalled,
    kHostExcluded,
  };
  // The names of the types, in the same order. Users' log filters and dashboards depend on them.
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"store", "attempt_started", "attempt_restored", "attempt_ended", "member_back", "job_reset",
       "job_expired", "host_readmitted", "attempt_failed", "member_lost", "timeout", "refusal",
       "torch_problem", "caller_problem", "store_problem", "job_stalled", "host_excluded"});

  std::string_view name() const { return kNames.at(static_cast<size_t>(type)); }
  bool is_warning() const { return type >= Type::kAttemptFailed; }

  Type type;
  // One printable line.
  std::string text;
  // Empty if the event concerns no job.
  std::string job = {};
};

}  // namespace muster::core
