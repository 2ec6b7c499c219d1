// A launcher's link to the store during one attempt. It watches the attempt's state, reports the
// workers' exits, and detects failed nodes, for which it also calls other launchers directly.
//
// If a node loses its connection to the store, the other nodes try it directly. It counts as failed
// only if they cannot reach it either, and the link then ends the attempt. Node 0's link also ends
// the attempt when a node is waiting to join and the job has room for it. While this node cannot
// reach the store, the link warns, probes the next node in rank order instead, and rejoins at the
// same node rank as soon as it can.
//
// The Agent in run_attempt.cc owns the link, and calls it from the main thread. client(),
// ReportFinding() and AnnounceEnding() are also called from other threads. The link works on
// threads of its own, so that trouble with the network never delays the supervision of workers.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/credentials.h"
#include "launcher/attempt_bootstrap.h"
#include "launcher/peer_link.h"
#include "launcher/run_options.h"
#include "muster/client.h"

namespace muster::launcher {

class StoreLink {
 public:
  // These are called on the link's threads.
  struct Hooks {
    // Called when the attempt has ended or should end. `confirmed` is true if the ending came from
    // the store, and so is final. Otherwise this or another launcher only proposes it.
    std::function<void(const Ending&, bool confirmed)> on_ending;
    // Called when the store has been unreachable for a while, and again when it is back.
    std::function<void(bool in_contact)> on_contact;
  };

  // `client` must have joined with `join`. `options` must outlive the link.
  StoreLink(std::shared_ptr<Client> client, JoinOptions join, const Options& options,
            Credentials credentials, Hooks hooks);
  // Closes the client, unless the store has confirmed the attempt's ending.
  ~StoreLink();

  // Returns the current client. The link replaces it after the store has restarted.
  std::shared_ptr<Client> client() const;

  // Starts answering other launchers' direct calls, and returns the port on which it listens.
  absl::StatusOr<uint16_t> Listen(const Ip& bind);
  // Tells the link who the other nodes are. `bootstrap` must outlive the link.
  void SetBootstrap(const Bootstrap& bootstrap);
  // Queues this node's workers' pids for node 0, whose store can then name a worker that never
  // connects.
  void ReportPids(const std::vector<int>& pids);
  // Queues a report to the store that the worker with this rank has succeeded.
  void ReportExit(int rank);
  // Takes a finding from the workers' store. One about missing or conflicting ranks is printed, and
  // becomes the attempt's notice, which all nodes see. Any other clears the notice.
  void ReportFinding(const v1::Problem& finding);
  // Tells the other launchers directly that this node's workers have succeeded, so that they do not
  // take its exit for a crash.
  void AnnounceSuccess();

  // Asks the store to end the attempt, and returns the first ending that any node gave it. Tries at
  // least once, and returns nullopt if the store cannot be told by `deadline`.
  std::optional<Ending> EndAttemptAtStore(const Ending& ending, const Deadline& deadline);
  // Sends `ending` directly to the other launchers, since some may have lost their connection to
  // the store.
  void AnnounceEnding(const Ending& ending);

  // Returns `ending` marked as a failure, and as the last attempt if no restart is left.
  Ending EndingForFailure(Ending ending) const;
  // Returns the ending for a node that has left or failed. It is a resize if enough nodes remain,
  // counting those that wait to join, and otherwise a failure.
  Ending EndingForDepartedNode(std::string cause) const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  // These run on `watcher_`.
  void WatchStore();
  void OnAttemptState(const AttemptState& state);
  // Rejoins the running attempt with a new client, after the store has lost track of it. Returns
  // whether it succeeded, and so whether to go on watching.
  bool RestoreMembership();

  // These run on `task_thread_`.
  void RunPeriodicTasks();
  // Prints a message and calls `on_contact` when an outage of the store begins or ends.
  void TrackStoreContact();
  // Sends the exits, the notice and the pids that are queued.
  void SendReports();
  // Calls the launchers that may have failed, and proposes an ending if one has.
  void ProbeSuspects();

  void OnPeerMessage(const PeerMessage& message);
  // Asks the Agent to end the attempt. Only the first proposal counts.
  void Propose(const Ending& ending);
  // Returns the token for calls, in this attempt, to the launcher that has `peer_secret`.
  std::string PeerToken(const std::string& peer_secret) const;
  PeerAddress AddressOf(int node) const;
  std::vector<PeerAddress> AddressesOfOthers() const;
  std::string DescribeNode(int node) const;
  // Returns false, without waiting any longer, once the link is being destroyed.
  bool SleepUnlessStopping(absl::Duration time);
  // The caller must hold mutex_.
  void WakeTaskThread();

  const JoinOptions join_;
  const Options& options_;
  // For the new client that rejoins after the store has restarted.
  const Credentials credentials_;
  const Hooks hooks_;
  const Membership membership_;
  // Only `task_thread_` uses the next four members.
  std::optional<absl::Time> out_of_contact_since_;
  bool warned_ = false;
  // Set while the store refuses reports for lack of resources, which counts as an outage.
  absl::Status refusal_;
  // The nodes that the store has lost but that answered a direct call. Each is warned of once.
  std::set<int> lost_but_reachable_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // The members from here to `pids_by_node_` are guarded by mutex_.
  std::shared_ptr<Client> client_;
  // Null until SetBootstrap().
  const Bootstrap* bootstrap_ = nullptr;
  bool stopping_ = false;
  bool ending_confirmed_ = false;
  bool proposed_ = false;
  bool tasks_due_ = false;
  // False from when the store loses track of this node until the node has rejoined.
  bool joined_ = true;
  AttemptState state_;
  std::set<int> finished_nodes_;
  std::vector<int> exited_ranks_;
  size_t exits_reported_ = 0;
  std::optional<absl::Status> notice_;
  std::vector<int> unsent_pids_;
  std::map<int, std::vector<uint32_t>> pids_by_node_;

  std::unique_ptr<PeerListener> listener_;
  std::thread watcher_;
  std::thread task_thread_;
};

}  // namespace muster::launcher
