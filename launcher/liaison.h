// A launcher's contact with the store and with its peers during one attempt. It works on threads of
// its own, so that trouble with either never holds up the supervision of workers.
//
// It ends the attempt when a node that the store has lost does not answer a direct call either, and
// when a waiting node would fit. When the store is out of reach it warns, watches the next node
// instead, and takes its place back as soon as it can.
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
#include "launcher/options.h"
#include "launcher/peers.h"
#include "launcher/setup.h"
#include "muster/client.h"

namespace muster::launcher {

class Liaison {
 public:
  struct Hooks {
    // The attempt is over, or should be. Set if the store said so, in which case it is settled.
    std::function<void(const Ending&, bool settled)> on_ending;
    // Contact with the store was lost for a while, or is back.
    std::function<void(bool in_contact)> on_contact;
  };

  // `client` has joined with `join`.
  Liaison(std::shared_ptr<Client> client, JoinOptions join, const Options& options,
          Credentials credentials, Hooks hooks);
  // Unless the store has told of the attempt's end, this closes the client.
  ~Liaison();

  // The client in use, which is a new one after the store has restarted.
  std::shared_ptr<Client> client() const;

  // Starts answering peers, and returns the port.
  absl::StatusOr<uint16_t> Listen(const Ip& bind);
  // `setup` must outlive this.
  void Introduce(const Setup& setup);
  void ReportPids(const std::vector<int>& pids);
  void ReportExit(int rank);
  void ReportFinding(const v1::Problem& finding);
  // Tells peers directly that this node's workers have succeeded, so they do not take it for dead.
  void AnnounceSuccess();

  // Ends the attempt, and returns the ending that came first. Nothing if the store cannot be told
  // in time.
  std::optional<Ending> Settle(const Ending& ending, const Deadline& deadline);
  // Tells peers directly, since the store may have lost some of them.
  void Announce(const Ending& ending);

  // The endings for a failure and for a node that is gone, with what should follow each.
  Ending Failed(Ending ending) const;
  Ending WithoutNode(std::string cause) const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  // On the thread that watches the store.
  void WatchStore();
  void Digest(const AttemptState& state);
  // Returns whether to go on watching.
  bool Restore();

  // On the thread that does the rest.
  void RunErrands();
  void FollowContact();
  void SendReports();
  void CallSuspects();

  void OnPeerMessage(const PeerMessage& message);
  void Propose(const Ending& ending);
  std::string PeerToken(const std::string& peer_secret) const;
  Peer PeerAt(int node) const;
  std::vector<Peer> OtherPeers() const;
  std::string Name(int node) const;
  // Returns false once the liaison is being destroyed.
  bool Pause(absl::Duration time);
  void Wake();

  const JoinOptions join_;
  const Options& options_;
  // For the client that takes this node's place back after the store has restarted.
  const Credentials credentials_;
  const Hooks hooks_;
  const Membership me_;
  // The errands' thread alone uses these.
  std::optional<absl::Time> out_of_contact_since_;
  bool warned_ = false;
  // Why the store will not take a report, which is as bad as not reaching it.
  absl::Status refusal_;
  std::set<int> reprieved_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // Guarded by mutex_, down to the threads.
  std::shared_ptr<Client> client_;
  const Setup* setup_ = nullptr;
  bool over_ = false;
  bool settled_ = false;
  bool proposed_ = false;
  bool errand_due_ = false;
  bool seated_ = true;
  AttemptState state_;
  std::set<int> finished_nodes_;
  std::vector<int> exited_ranks_;
  size_t exits_reported_ = 0;
  std::optional<absl::Status> notice_;
  std::vector<int> unsent_pids_;
  std::map<int, std::vector<uint32_t>> pids_by_node_;

  std::unique_ptr<PeerListener> listener_;
  std::thread watcher_;
  std::thread errands_;
};

}  // namespace muster::launcher
