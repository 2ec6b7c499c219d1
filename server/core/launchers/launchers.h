// A job's launchers, which are the processes of `muster run`: the members of its latest run, and
// those that wait to join. It sorts the waiting ones into spares of that run and newcomers, says
// which of them may start an attempt, and tells each launcher the run's state.
//
// A newcomer becomes a spare once a member has shown that the run went on after the newcomer came.
// If the run ends first, or no member is in contact, the newcomer is the start of a new run.
//
// A launcher on an excluded host waits as a spare does, but gets no place and counts for nothing.
// So does one that has yet to pass its first check.
//
// Each Job owns one. Only the thread that calls the Store may use it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/core/launchers/command_waits.h"
#include "server/core/launchers/logs_questions.h"
#include "server/core/launchers/past_attempts.h"
#include "server/core/launchers/run.h"
#include "server/core/launchers/stacks_questions.h"

namespace muster::core {

// The store adds this setting to those that nodes must agree on, since `muster run` can set an
// attempt up only with its own kind.
inline constexpr const char* kLauncherSetting = "the launcher";
inline constexpr const char* kThisLauncher = "muster run of this release";

class Launchers {
 public:
  struct Hooks {
    // Is called when Admit() may give a new result.
    std::function<void()> changed;
    // These two are the Run's.
    std::function<void()> on_ended;
    std::function<void(uint32_t rank)> on_silent;
    // Is called when a member that was silent is heard again.
    std::function<void(const Session&)> on_back;
    // Keeps a joiner out of the next roster, or lets it in again.
    std::function<void(const Session&, bool held)> hold;
    // Returns the world of the job's latest attempt.
    std::function<const v1::World&()> world;
  };
  // Who may make up the job's next attempt.
  enum class Admission {
    kNobody,
    // Any joiners, as the next attempt of the latest run.
    kThisRun,
    // Only newcomers, as a new run.
    kNewRun,
  };

  Launchers(Context& context, Quota& quota, std::string job, Hooks hooks);

  // Returns the latest run, or null.
  Run* run() const { return run_.get(); }
  // Makes `attempt` the latest. `is_latest` is as for a Run.
  Run& StartAttempt(const v1::AttemptInfo& attempt, bool is_latest);
  // Forgets the latest run but for how it ended, since other clients have taken the job.
  void RetireRun();
  // Returns whether `report` is of an attempt that the store should take to be the job's latest.
  bool ShouldRestore(const v1::NodeReport& report) const;
  // Fails if the store has no room to do so.
  absl::Status CheckRoomToRestore(const v1::NodeReport& report) const;
  // Applies a report, and returns false instead if it has no place in the latest attempt.
  bool Apply(const Session& session, const v1::NodeReport& report);
  // Call the first when a session loses its link, and the second when it has gone.
  void Disconnect(const Session& session);
  void Remove(const Session& session);
  // Returns the node rank of a member of the latest attempt that has reported since it connected.
  std::optional<uint32_t> NodeRankOf(const Session& session) const;

  // Returns why a launcher that wants to join should leave instead, as when its run is over.
  std::optional<v1::Problem> Refusal(const Session& session, const v1::NodeReport& report,
                                     bool may_be_spare);
  // Is like that, for a launcher that was running, but had not joined, when the job was stopped.
  std::optional<v1::Problem> RefusalForStop(const v1::LauncherJoin& join, bool may_be_spare) const;
  // Call this when a run has been restored from a report. It stops one that `muster stop` has
  // missed.
  void StopIfMissed();
  // Call these as a launcher's join starts and stops waiting. `may_be_spare` is false in a job of
  // one node, whose launchers wait for each other and then run.
  void AddJoiner(const Call& call, const v1::LauncherJoin& join, bool may_be_spare);
  void RemoveJoiner(const Session& session);
  // Makes spares of the launchers that are still waiting after an attempt has started.
  void AdoptNewcomers(uint64_t seen_version = UINT64_MAX);
  // Returns how many joiners belong to a run, as its members or spares.
  uint32_t CountJoinersOfRun() const {
    return static_cast<uint32_t>(joiners_.size() - newcomers_.size() - queued_joiners_);
  }
  // Returns how many of those are not on an excluded host.
  uint32_t CountUsableJoinersOfRun() const;
  // Fails the joins of those, since newcomers are starting a new run.
  void DismissJoinersOfRun();
  // Fails the joins for which Refusal() now gives a reason.
  void DismissRefusedJoiners();

  // If the result will change with time alone, this arranges for Hooks::changed to be called then.
  Admission Admit();
  // Says what the joiners wait for. Returns nullopt unless that is this object's doing.
  std::optional<v1::Problem> DescribeObstacle() const;

  void Renew(const Call& call, const v1::RenewRequest& request, absl::Duration timeout);
  // `attempt_id` is that of the attempt of which the caller believes itself a member.
  v1::RunState StateFor(const Session& session, std::optional<uint64_t> attempt_id) const;

  void AskForStacks(const Call& call, const std::string& ranks, absl::Duration timeout);
  // Takes node 0's answer, and answers the call.
  void AnswerStacks(const Call& call, v1::StacksAnswer answer);

  void AskForLogs(const Call& call, v1::LogsRequest request, absl::Duration timeout);
  void AnswerLogs(const Call& call, v1::LogsAnswer answer);

  // These carry out the commands of the same names, and answer the call. The job must be known().
  // `in_check` is how many launchers are in the job's first check. Stop() returns their dismissal.
  v1::Problem Stop(const Call& call, absl::Duration timeout, size_t in_check);
  void Restart(const Call& call, uint64_t attempt, absl::Duration timeout);
  void Exclude(const Call& call, const v1::ExcludeRequest& request, absl::Duration timeout);
  // `last` is as in a HistoryRequest.
  v1::JobHistory History(size_t last) const;
  PastAttempts& past_attempts() { return past_attempts_; }

  // Returns whether any launcher has had, or waits for, a place in the job.
  bool known() const {
    return run_ != nullptr || past_attempts_.size() > 0 || !joiners_.empty() || last_stop_;
  }
  // Returns whether the latest run is not over, and has a launcher in contact.
  bool RunGoesOn() const;
  bool IsExcluded(const std::string& host) const;
  // Adds the exclusions of a run that goes on.
  void AddExclusions(v1::JobStatus& status) const;

  bool idle() const {
    return watchers_.empty() && stacks_.idle() && logs_.idle() && commands_.idle();
  }
  bool remembers_runs() const { return !ended_runs_.empty() || last_stop_; }
  void CheckInvariants(Invariants& invariants) const;

 private:
  struct WaitingLauncher {
    Call call;
    // Empty for a newcomer.
    std::string run_id;
    // Set for a member of the latest attempt.
    std::optional<uint32_t> node_rank;
    v1::NodeReport report;
    bool may_be_spare = false;
    // The first version of the state that shows it waiting.
    uint64_t version = 0;
    bool is_unchecked = false;
  };
  struct StopCommand {
    absl::Time time;
    // What the launchers that it sends away are told.
    v1::Problem dismissal;
    // It found a run going on, behind which jobs of one node may be waiting for their turn.
    bool found_run;
  };
  struct Watcher {
    Call call;
    std::optional<uint64_t> attempt_id;
    bool renewed = false;
    Timer deadline = {};
  };
  struct EndedRun {
    v1::AttemptInfo attempt;
    // Unset if the run was replaced before it was over.
    std::optional<v1::Ending> ending;
    std::set<std::string> works;
  };

  // Returns how many joiners are not members, whether or not their hosts are excluded.
  size_t CountOutsiders() const { return joiners_.size() - member_joiners_; }
  uint32_t CountSpares() const {
    return static_cast<uint32_t>(CountOutsiders() - excluded_outsiders_.size());
  }
  // Makes a newcomer a spare of the latest run, or queues it behind that.
  void Adopt(WaitingLauncher& joiner);
  std::pair<Admission, absl::Time> NextAdmission() const;
  const EndedRun* FindEndedRun(const std::string& run_id) const;
  v1::Problem DescribeEndTo(const EndedRun& ended, const std::string& work) const;
  std::optional<v1::Problem> RefusalOfRun(const std::string& run_id, const std::string& work) const;
  void OnNews(bool for_all);
  void SendNews();
  void AnswerWatcher(uint64_t session_serial);

  // Brings the two sets of excluded joiners up to date, for one joiner or for all.
  void Classify(const WaitingLauncher& joiner);
  void ClassifyAll();
  // Returns how many nodes could take part in the next attempt without `hosts`.
  uint32_t CountNodesWithout(const std::set<std::string>& hosts) const;
  void CarryOut(const std::string& host, const v1::RestartPlan& plan);
  // Records what a spare says of its own host, which counts once the store has the spare's run.
  void NoteClaim(const Session& session, const v1::Exclusion& exclusion);
  void ApplyClaims();
  void Readmit(const std::vector<std::string>& hosts, const std::string& reason);
  // Takes back the exclusions for failures if the run has been too small without them for a while.
  void ReadmitIfShort(bool may_start);
  // Returns the job's name for each of `typed`, or an error that lists the hosts that it has.
  absl::StatusOr<std::set<std::string>> ResolveHosts(
      const google::protobuf::RepeatedPtrField<std::string>& typed) const;
  // Fails the call, and returns false, unless the job has a run that is not over.
  bool RequireRun(const Call& call) const;
  // Ends the attempt, if it runs, and answers the call once a later one has started.
  void RestartAndWait(const Call& call, const std::string& cause, uint64_t attempt,
                      absl::Duration timeout);
  v1::Reply ReplyWithHistory() const;

  Context& context_;
  const std::string job_;
  const Hooks hooks_;
  std::unique_ptr<Run> run_;
  // Counts the nodes of an attempt that was restored, since one report can claim any number.
  Reservation restored_nodes_;
  std::deque<EndedRun> ended_runs_;
  // These are all by the session's serial.
  std::map<uint64_t, uint32_t> node_ranks_;
  std::map<uint64_t, WaitingLauncher> joiners_;
  std::set<uint64_t> ready_spares_;
  std::set<uint64_t> untold_spares_;
  // The joiners that are unchecked or on excluded hosts, and those among them that are not members.
  std::set<uint64_t> excluded_joiners_;
  std::set<uint64_t> excluded_outsiders_;
  // The excluded joiners that belong to a run, and those of which the rendezvous may have to be
  // told.
  std::set<uint64_t> excluded_of_run_;
  std::set<uint64_t> holds_to_update_;
  // Whether excluded joiners were last held if they belong to a run, and if they do not.
  std::pair<bool, bool> holds_excluded_;
  std::map<uint64_t, v1::Exclusion> claims_;
  // The launchers that have been adopted by the latest run, or came too late for it. One that
  // misses that news joins again as if it were new.
  std::set<uint64_t> sessions_of_run_;
  std::map<uint64_t, Watcher> watchers_;
  // The joiners that may yet become spares or be queued, by WaitingLauncher::version and serial.
  std::set<std::pair<uint64_t, uint64_t>> newcomers_;
  size_t member_joiners_ = 0;
  // How many joiners wait for the latest run to end, and will then start their own.
  size_t queued_joiners_ = 0;
  Timer admission_timer_;
  // Since when only excluded hosts could have made up the next attempt.
  std::optional<absl::Time> short_since_;
  Timer readmission_timer_;
  std::optional<StopCommand> last_stop_;
  // The workers of the run's previous attempt that had to be killed.
  RankSet killed_before_;
  PastAttempts past_attempts_;
  CommandWaits commands_{context_};
  LogsQuestions logs_{context_, [this](uint64_t serial) { AnswerWatcher(serial); }};
  StacksQuestions stacks_{context_, [this] { OnNews(/*for_all=*/false); }};

  // News is gathered for a moment, so that a burst of changes costs each launcher one reply.
  uint64_t version_ = 1;
  uint64_t version_for_all_ = 1;
  bool has_news_for_all_ = false;
  Timer news_timer_;
};

}  // namespace muster::core
