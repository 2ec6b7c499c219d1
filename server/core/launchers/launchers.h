// A job's launchers, which are the processes of `muster run`: the members of its latest run, and
// those that wait to join. It sorts the waiting ones into spares of that run and newcomers, says
// which of them may start an attempt, and tells each launcher the run's state.
//
// A newcomer becomes a spare once a member has shown that the run went on after the newcomer came.
// If the run ends first, or no member is in contact, the newcomer is the start of a new run.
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
  void Disconnect(const Session& session);
  // Returns the node rank of a member of the latest attempt that has reported since it connected.
  std::optional<uint32_t> NodeRankOf(const Session& session) const;

  // Returns why a launcher that wants to join should leave instead, as when its run is over.
  std::optional<v1::Problem> Refusal(const Session& session, const v1::NodeReport& report,
                                     bool may_be_spare);
  // Call these as a launcher's join starts and stops waiting. `may_be_spare` is false in a job of
  // one node, whose launchers wait for each other and then run.
  void AddJoiner(const Call& call, const v1::NodeReport& report, bool may_be_spare);
  void RemoveJoiner(const Session& session);
  // Makes spares of the launchers that are still waiting after an attempt has started.
  void AdoptNewcomers(uint64_t seen_version = UINT64_MAX);
  // Returns how many joiners belong to a run, as its members or spares.
  uint32_t CountJoinersOfRun() const {
    return static_cast<uint32_t>(joiners_.size() - newcomers_.size() - queued_joiners_);
  }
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

  bool idle() const { return watchers_.empty() && stacks_.idle(); }
  bool remembers_runs() const { return !ended_runs_.empty(); }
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

  uint32_t CountSpares() const { return static_cast<uint32_t>(joiners_.size() - member_joiners_); }
  // Makes a newcomer a spare of the latest run, or queues it behind that.
  void Adopt(WaitingLauncher& joiner);
  std::pair<Admission, absl::Time> NextAdmission() const;
  const EndedRun* FindEndedRun(const std::string& run_id) const;
  v1::Problem DescribeEndTo(const EndedRun& ended, const std::string& work) const;
  std::optional<v1::Problem> RefusalOfRun(const std::string& run_id, const std::string& work) const;
  void OnNews(bool for_all);
  void SendNews();
  void AnswerWatcher(uint64_t session_serial);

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
  StacksQuestions stacks_{context_, [this] { OnNews(/*for_all=*/false); }};

  // News is gathered for a moment, so that a burst of changes costs each launcher one reply.
  uint64_t version_ = 1;
  uint64_t version_for_all_ = 1;
  bool has_news_for_all_ = false;
  Timer news_timer_;
};

}  // namespace muster::core
