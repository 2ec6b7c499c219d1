// Makes the decisions of a command with --ssh: which hosts take part, where their store is, when
// they start, and when the rest must stop because one has failed. Once started, the hosts'
// launchers run the job among themselves, as they do without --ssh.
//
// This is pure code: events and the time go in, and actions come out. RunOnHosts() owns it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "base/error.h"
#include "ssh/job.h"
#include "ssh/store_choice.h"

namespace muster::ssh {

class Coordinator {
 public:
  struct Send {
    size_t host;
    ToHost message;
  };
  // Close the host's connection, or never open it.
  struct Close {
    size_t host;
  };
  struct Warn {
    std::string text;
  };
  using Action = std::variant<Send, Close, Warn>;

  // `job` must outlive the coordinator.
  explicit Coordinator(const Job& job);

  void OnMessage(size_t host, const FromHost& message, absl::Time now);
  void OnLost(size_t host, const Error& reason, absl::Time now);
  void OnSignal(int number, bool stops);
  // Returns what there is to do. Call it after each event, and a few times a second.
  std::vector<Action> Advance(absl::Time now);

  // The hosts that have yet to say whether they can take part.
  const std::set<size_t>& preparing() const { return preparing_; }
  // The hosts that were started and have no result yet.
  const std::set<size_t>& running() const { return running_; }
  // The other hosts that were started, in the order in which they stopped running.
  const std::vector<size_t>& finished() const { return finished_; }
  bool is_done() const { return open_.empty(); }
  const Outcome& outcome() const { return outcome_; }

 private:
  void OnReady(size_t host, const Ready& ready);
  void OnFailure(size_t host, absl::Time now);
  // Starts the hosts at the user's --addr, unless that is a file which they do not all share.
  void StartAtAddress();
  void ChooseStore(absl::Time now);
  Error ExplainCutOff(size_t host, const StoreChoice::Candidate& store) const;
  // Leaves out the hosts that cannot reach the store's, and returns each other host's address for
  // the store.
  std::map<size_t, std::string> MeetAt(const StoreChoice::Candidate& store, absl::Time now);
  void Start(const std::map<size_t, std::string>& endpoints);
  // Kills the launchers that have no result long after the job has ended.
  void KillOverdue(absl::Time now);
  Error DescribeOverdue() const;
  void SendSignal(int number);
  void StopRunning(size_t host);
  void CloseHost(size_t host);
  void CloseAll();
  bool IsTooFew(size_t hosts) const { return hosts < static_cast<size_t>(job_.nodes_min); }

  const Job& job_;
  Outcome outcome_;
  std::vector<Action> actions_;
  // A host is open until it has sent all its output. Before that it is in one of the three other
  // sets, unless it has its result.
  std::set<size_t> open_;
  std::set<size_t> preparing_;
  std::set<size_t> ready_;
  std::set<size_t> running_;
  std::vector<size_t> finished_;
  // How many hosts have sent their result.
  size_t results_ = 0;
  std::map<size_t, Ready> descriptions_;
  std::map<std::vector<std::string>, size_t> hosts_by_identity_;
  StoreChoice choice_;
  std::optional<size_t> store_host_;
  // The host whose marker beside the rendezvous file the others look for, and whether each sees it.
  std::optional<size_t> marking_host_;
  std::map<size_t, bool> sees_marker_;
  bool has_started_ = false;
  bool has_success_ = false;
  // When to stop waiting for the other hosts, once the job cannot go on.
  absl::Time give_up_at_ = absl::InfiniteFuture();
  // When the job ended, or all its launchers were told to stop.
  std::optional<absl::Time> ended_at_;
  bool has_killed_ = false;
};

}  // namespace muster::ssh
