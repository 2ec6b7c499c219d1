// The processes that wait for a job's next attempt, and the rule that closes their roster.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/core/common/job_view.h"
#include "server/core/rendezvous/attempt.h"
#include "server/core/sessions/progress_notifier.h"

namespace muster::core {

struct Joiner {
  // How much of the world it fills, in the world's unit.
  uint32_t width() const;
  // Empty if it asked for none.
  RankSet positions() const;

  Call call;
  // With its world completed and its rank_count at least one.
  v1::JoinRequest request;
  absl::Duration timeout;
  // Its first rank in an earlier attempt of the current run.
  std::optional<uint32_t> previous_rank;
  // It waits on an attempt that ran without it.
  bool spare = false;
  Timer deadline = {};
  // Its client's, when it came.
  Rights rights = {};
};

// A joiner that gave up or disconnected.
struct Departure {
  v1::Process process;
  RankSet positions;
  absl::Time time;
};

class Rendezvous {
 public:
  struct Hooks {
    // The job's latest attempt, or null.
    std::function<const Attempt*()> previous;
    // Someone has gone, or the last call is over: the result of Close() may have changed.
    std::function<void()> changed;
  };
  using Roster = std::vector<std::pair<Joiner, Placement>>;

  Rendezvous(Context& context, std::string job, Hooks hooks);

  // Who, here or in the previous attempt, contradicts `joiner`.
  std::optional<Conflict> FindConflict(const Joiner& joiner);
  void Add(Joiner joiner);
  // Removes and returns the next roster if it is complete. Spares stay.
  std::optional<Roster> Close();
  void FailAll(const v1::Problem& problem);
  // Fails the spares that supervise.
  void DismissSpares(const v1::Problem& problem);
  // Fails those of them whose work is none of `done`, unless that is empty.
  void DismissSparesOfOtherWork(const std::set<std::string>& done);

  bool Contains(const Session& session) const {
    return sessions_by_serial_.contains(session.serial());
  }
  size_t size() const { return joiners_.size(); }
  bool idle() const { return joiners_.empty() && refusals_.empty(); }
  // The lobby must not be empty.
  v1::Problem DescribeProgress() const;
  std::vector<RankCell> RankCells() const;
  // A note for another job's waiters if this roster is of their size and incomplete; else empty.
  std::string DescribeIfShortOf(const v1::World& other) const;

 private:
  using Id = uint64_t;
  struct CachedTimeout {
    absl::Duration timeout;
    absl::Time expires;
    SharedReply reply;
  };

  const v1::World& world() const { return joiners_.begin()->second.request.world(); }
  std::optional<Conflict> FindConflictWithJoiners(const Joiner& joiner) const;
  void NoteRefusal(const v1::Problem& refusal);
  std::vector<Id> Choose() const;
  Joiner Take(Id id);
  void Depart(Id id);
  void TimeOut(Id id);
  v1::Problem Describe(const std::string& verb) const;
  // Names other jobs, so it is only for joiners whose rights cover every job.
  v1::Problem WithSimilarJobs(v1::Problem problem) const;

  Context& context_;
  const std::string job_;
  const Hooks hooks_;

  // In order of arrival. All agree on the world's size.
  std::map<Id, Joiner> joiners_;
  Id joiner_serial_ = 0;
  std::set<uint64_t> sessions_by_serial_;
  std::map<uint32_t, Id> by_position_;
  std::map<std::string, std::set<Id>> by_setting_;
  // Those that stated a command.
  std::set<Id> with_command_;
  size_t host_lists_ = 0;
  size_t applicants_ = 0;
  // Those whose rights cover only some jobs.
  size_t restricted_ = 0;
  uint64_t width_ = 0;
  uint64_t survivor_width_ = 0;

  Timer last_call_;
  bool last_call_over_ = false;
  // A joiner that will take whoever has come has run out of time.
  bool best_effort_due_ = false;

  // Evidence for diagnoses, dropped when the lobby empties or a roster closes.
  std::map<uint64_t, Departure> departures_;
  std::optional<ProgressNotifier> notifier_;
  // These outlast an empty lobby for a while, since a refusal may have emptied it.
  std::vector<std::string> refusals_;
  Timer forget_refusals_;
  std::optional<CachedTimeout> cached_timeout_;
};

}  // namespace muster::core
