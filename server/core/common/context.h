// What every part of the core shares: the time, the timers, and the effects gathered so far.
//
// The Store owns it, and it outlives every other part. Only the thread that calls the Store may use
// it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "server/core/common/change_tracker.h"
#include "server/core/common/commands.h"
#include "server/core/common/invariants.h"
#include "server/core/common/options.h"
#include "server/core/common/quota.h"
#include "server/core/common/sliced_work.h"
#include "server/core/common/timers.h"

namespace muster::core {

struct CachedReply;

struct Context {
  Context(Options store_options, absl::Time start)
      : options(std::move(store_options)),
        started(start),
        now(start),
        random(options.seed),
        changes(options.durable),
        quota(options.limits.bytes) {}

  // Returns a timer that calls `callback` after `delay`.
  [[nodiscard]] Timer After(absl::Duration delay, std::function<void()> callback) {
    return timers.At(now + delay, std::move(callback));
  }
  // Sets `timer` as After() would, except that it does not fire before `grace_until`. Use this for
  // every timer that gives up on a client.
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
  const absl::Time started;
  absl::Time now;
  // No client counts as lost before this time, because the store itself was paused or has
  // restarted.
  absl::Time grace_until = absl::InfinitePast();
  // Unset unless the state is in etcd.
  std::optional<v1::Replication> replication;
  // See ConfirmAuthority.
  absl::Time authority_until = absl::InfiniteFuture();
  std::mt19937_64 random;
  // Numbers sessions, attempts and replies in order of age, so that no order depends on addresses
  // in memory.
  uint64_t last_serial = 0;
  // How often a run of `muster run` has gone on to another attempt, by the result of the last.
  std::map<v1::AttemptRecord::Result, uint64_t> restarts;
  Timers timers;
  Effects effects;
  // Large replies hold weak pointers to this, because they may outlive the store.
  const std::shared_ptr<SlicedWork> sliced_work = std::make_shared<SlicedWork>();
  ChangeTracker changes;
  Quota quota;
  // The reply that was cached last. All the callers of one round get the same reply, and share
  // this.
  std::weak_ptr<const CachedReply> last_cached_reply;
  // The total size of the large replies to reads that have not been sent yet. It is shared with
  // them, because they may outlive the store.
  std::shared_ptr<uint64_t> reply_bytes = std::make_shared<uint64_t>(0);
  // These three let a part of the core call one that it cannot include. This one drops what is kept
  // for the job's lost sessions.
  std::function<void(const std::string& job)> forget_lost;
  // Takes back the job's port for PyTorch, and forgets which hosts were admitted to it.
  std::function<void(const std::string& job)> release_port;
  // Returns notes on other jobs that wait for a world of the same size, in case one job's processes
  // were given two names by mistake.
  std::function<std::vector<std::string>(const std::string& job, const v1::World&)> similar_jobs;
};

}  // namespace muster::core
