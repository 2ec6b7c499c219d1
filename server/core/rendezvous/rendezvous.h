// Holds the processes that wait to join a job's next attempt, and decides when that attempt's
// roster, which is its list of members, is complete.
//
// Each Job owns one. Only the thread that calls the Store may use it.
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

// A process that waits to join.
struct Joiner {
  // Returns how much it counts toward the job's size: its number of ranks, or 1 if that size is
  // given in nodes. One that is held counts for nothing, and has no positions.
  uint32_t width() const;
  // Returns the ranks or the node rank that it asked for, if it asked.
  RankSet positions() const;
  bool is_supervising_spare() const { return spare && request.supervises(); }

  Call call;
  // Defaults are filled in: its `world` has a minimum and a maximum, and its `rank_count` is at
  // least one.
  v1::JoinRequest request;
  absl::Duration timeout;
  // Its first rank in an earlier attempt of the current run.
  std::optional<uint32_t> previous_rank;
  // Its node rank in the job's latest attempt.
  std::optional<uint32_t> previous_node_rank = std::nullopt;
  // Whether it has been waiting while an attempt ran without it.
  bool spare = false;
  Timer deadline = {};
  // The rights that its session had when it began to wait.
  Rights rights = {};
  // It waits, but gets no place, because its host is excluded.
  bool held = false;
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
    // Returns the job's latest attempt, or null.
    std::function<const Attempt*()> previous;
    // Is called when Close() may give a new result, as when a joiner has gone or the wait for more
    // than the minimum number of members (torchrun's `last_call_timeout`) is over.
    std::function<void()> changed;
    // Is called when a joiner stops waiting, for any reason.
    std::function<void(const Session&)> removed;
    // Says what else keeps the next attempt from starting, if anything does.
    std::function<std::optional<v1::Problem>()> obstacle;
  };
  using Roster = std::vector<std::pair<Joiner, Placement>>;

  Rendezvous(Context& context, std::string job, Hooks hooks);

  // Returns a conflict if `joiner` contradicts another joiner, or a member of the previous attempt.
  std::optional<Conflict> FindConflict(const Joiner& joiner);
  void Add(Joiner joiner);
  // Sets Joiner::held. It does nothing unless the session waits here.
  void Hold(const Session& session, bool held);
  // If the next roster is complete, removes its joiners and returns it. Spares go on waiting.
  // `joiners_of_run` is how many are known to belong to the previous attempt's run.
  std::optional<Roster> Close(uint32_t joiners_of_run);
  // Returns whether the joiners would make up the smallest world even with `width` fewer.
  bool HasMinimumWithout(uint32_t width) const { return width_ >= world().min() + width; }
  void FailAll(const v1::Problem& problem);
  // Fails the calls of the spares that supervise workers, other than those of `muster run`.
  void DismissSpares(const v1::Problem& problem);
  // Fails the calls of those among them whose JoinRequest.work is not in `done`, so that a node
  // whose command never ran does not report success. It does nothing if `done` is empty.
  void DismissSparesOfOtherWork(const std::set<std::string>& done);

  bool Contains(const Session& session) const { return ids_by_session_.contains(session.serial()); }
  size_t size() const { return joiners_.size(); }
  bool idle() const { return joiners_.empty() && refusals_.empty(); }
  // Says who is missing. There must be at least one joiner.
  v1::Problem DescribeProgress() const;
  std::vector<RankCell> RankCells() const;
  // Returns a note for another job's joiners if this rendezvous waits for a world of their size and
  // is short of members. Otherwise returns the empty string.
  std::string DescribeIfShortOf(const v1::World& other) const;

  void CheckInvariants(Invariants& invariants) const;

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
  // Returns the joiners that fit into the world. Launchers of the previous attempt come first, then
  // those that asked for a position, and then the previous attempt's other members.
  std::vector<Id> Choose() const;
  // These add and remove what depends on Joiner::held.
  void CountIn(Id id, Joiner& joiner);
  void CountOut(const Joiner& joiner);
  // Removes a joiner, without answering its call.
  Joiner Take(Id id);
  void Depart(Id id);
  void TimeOut(Id id);
  v1::Problem Describe(const std::string& verb) const;
  // Adds notes that name other jobs, unless some joiner's rights cover only its own.
  v1::Problem WithSimilarJobs(v1::Problem problem) const;

  Context& context_;
  const std::string job_;
  const Hooks hooks_;

  // In order of arrival. All of them agree on the world's size.
  std::map<Id, Joiner> joiners_;
  Id joiner_serial_ = 0;
  // By the session's serial.
  std::map<uint64_t, Id> ids_by_session_;
  std::map<uint32_t, Id> by_position_;
  std::map<std::string, std::set<Id>> by_setting_;
  // The joiners that have each name and value in LauncherJoin.stated.
  std::map<std::string, std::map<std::string, std::set<Id>>> by_stated_;
  // The joiners that stated a command.
  std::set<Id> with_command_;
  size_t host_lists_ = 0;
  size_t applicants_ = 0;
  // How many joiners are held, not counting applicants.
  size_t held_ = 0;
  // How many joiners are supervising spares.
  size_t spares_ = 0;
  // How many joiners have rights that cover only some jobs.
  size_t restricted_ = 0;
  uint64_t width_ = 0;
  // The part of `width_` that comes from members of an earlier attempt of this run.
  uint64_t survivor_width_ = 0;

  Timer last_call_;
  bool last_call_over_ = false;
  // Whether a joiner with `best_effort` has timed out, so that the roster should close with whoever
  // has come.
  bool best_effort_due_ = false;

  // These two serve diagnoses, and are dropped when the last joiner goes.
  std::map<uint64_t, Departure> departures_;
  std::optional<ProgressNotifier> notifier_;
  // Recent refusals are kept for a while after the last joiner goes, since a refusal may be why it
  // went.
  std::vector<std::string> refusals_;
  Timer forget_refusals_;
  std::optional<CachedTimeout> cached_timeout_;
};

}  // namespace muster::core
