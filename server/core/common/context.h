// What every part of the core shares: the time, the timers, and the effects gathered so far.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "server/core/common/change_tracker.h"
#include "server/core/common/commands.h"
#include "server/core/common/options.h"
#include "server/core/common/quota.h"
#include "server/core/common/timers.h"

namespace muster::core {

struct CachedReply;

struct Context {
  Context(Options store_options, absl::Time start)
      : options(std::move(store_options)),
        now(start),
        random(options.seed),
        changes(options.durable),
        quota(options.limits.bytes) {}

  [[nodiscard]] Timer After(absl::Duration delay, std::function<void()> callback) {
    return timers.At(now + delay, std::move(callback));
  }
  // For giving up on a client: sets `timer` as After() would, but to no time before the amnesty
  // ends.
  void AfterGrace(Timer& timer, absl::Duration delay, std::function<void()> callback) {
    timer = After(delay, [this, &timer, callback = std::move(callback)] {
      if (now >= grace_until) return callback();
      AfterGrace(timer, grace_until - now, callback);
    });
  }
  void Log(Event::Type type, const std::string& job, std::string text) {
    effects.emplace_back(Event{type, std::move(text), job});
  }
  // Logs the message and the notes as one line.
  void Log(Event::Type type, const std::string& job, const v1::Problem& problem) {
    std::string text = problem.message();
    for (const std::string& note : problem.notes()) text += "; " + note;
    Log(type, job, std::move(text));
  }

  const Options options;
  absl::Time now;
  // Until then nobody is taken for lost, because the store itself was paused or has restarted.
  absl::Time grace_until = absl::InfinitePast();
  std::mt19937_64 random;
  // Orders things by age, so that nothing depends on addresses in memory.
  uint64_t last_serial = 0;
  Timers timers;
  Effects effects;
  ChangeTracker changes;
  Quota quota;
  std::weak_ptr<const CachedReply> last_cached_reply;
  // Of the large replies to reads that exist. They may outlive the store.
  std::shared_ptr<uint64_t> reply_bytes = std::make_shared<uint64_t>(0);
  // Drops what is kept for the job's lost clients.
  std::function<void(const std::string& job)> forget_lost;
  // Takes back the job's port for PyTorch, and what admits hosts to it.
  std::function<void(const std::string& job)> release_port;
  // Notes on other jobs whose roll calls could be the rest of this one's.
  std::function<std::vector<std::string>(const std::string& job, const v1::World&)> similar_jobs;
};

}  // namespace muster::core
