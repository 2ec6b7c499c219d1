// The Peers of node 0. It opens the workers' store, waits for every follower to call, and tells
// them to start. It then passes on the age of its oldest word from any unfinished node, and the
// ending. It calls nobody except a node that has hung up or may be behind NAT, and each message
// costs it a constant amount.
#pragma once

#include <map>
#include <set>

#include "launcher/agent/job_watch.h"
#include "launcher/agent/nat_checker.h"
#include "launcher/agent/peers.h"

namespace muster::launcher {

class Leader final : public Peers {
 public:
  // `failed_calls` counts the followers that could not reach this node, in a row of attempts in
  // which none could. It must outlive the Leader.
  Leader(Context& context, StoreContact& store, AttemptFacts& facts, const WorkerGroup& workers,
         NodeWatch& watch, uint32_t& failed_calls);

  void On(const Event& event) override;
  void OnStoreNews() override;
  void OnDead(uint32_t node_rank) override { hung_up_.Remove(RankSet::Of(node_rank)); }
  void Advance() override;
  void Flush() override;
  void CloseLinks() override;

  const std::optional<StartInfo>& start() const override { return start_; }
  uint16_t master_port() const override { return static_cast<uint16_t>(info_->master_port()); }
  absl::Time LastWord() const override;
  void FillReport(v1::NodeReport& report) const override;
  bool HasFinished(uint32_t node_rank) const override { return finished_.Contains(node_rank); }
  std::vector<Suspect> Suspects() override;
  std::optional<v1::Ending> BlameSilentNode() override;
  std::string NameUnheardNode() const override;

 private:
  struct Node {
    // These two are empty until it has called.
    NodeInfo info;
    std::string address;
    // Zero while it has no link.
    uint64_t link = 0;
    // It was taking part in the attempt after this time.
    absl::Time word = absl::InfinitePast();
    std::vector<uint32_t> pids;
  };

  void OnWorkerStoreOpened(const WorkerStoreOpened& opened);
  void OnHello(const PeerReceived& received);
  void OnPing(uint32_t node_rank, const Ping& ping);
  void OnAck(uint32_t node_rank, const Ack& ack);
  void MarkFinished(uint32_t node_rank);
  void NotePids(uint32_t node_rank, std::vector<uint32_t> pids);
  void SendStart(uint32_t node_rank);
  void SendEnding(uint64_t link);
  RankSet Broadcast(const PeerMessage& message);
  void Begin();
  // Ends the attempt if some nodes cannot reach this one, and decides who is to leave.
  void LeaveOutUnreachable();
  void WarnOfNodesThatLostTheStore();
  Suspect SuspectOf(uint32_t node_rank) const;

  Context& context_;
  StoreContact& store_;
  AttemptFacts& facts_;
  const WorkerGroup& workers_;
  NodeWatch& node_watch_;
  uint32_t& failed_calls_;
  // The id of the OpenWorkerStore.
  const uint64_t opening_;
  std::optional<v1::LeaderInfo> info_;

  std::vector<Node> nodes_;
  std::map<uint64_t, uint32_t> node_ranks_by_link_;
  uint32_t callers_ = 0;
  uint32_t nodes_with_pids_ = 0;
  // The address at which the first node on another host reached this one.
  std::string address_from_outside_;
  std::optional<absl::Time> unreachable_since_;
  NatChecker nat_checker_{context_};
  std::vector<StartInfo> starts_;
  std::optional<StartInfo> start_;
  // Set together with `start_`.
  std::optional<JobWatch> job_watch_;

  // The unfinished followers, by Node::word.
  std::set<std::pair<absl::Time, uint32_t>> by_word_;
  // Set once this node gives no more word.
  std::optional<absl::Time> final_word_;
  // The followers that have had a link, have none now, and are not known to have left.
  RankSet hung_up_;
  RankSet finished_;
  uint32_t relayed_finishes_ = 0;
  std::set<uint32_t> warned_of_;
  // The ending that the followers have been sent.
  std::optional<v1::Ending::Outcome> announced_;
};

}  // namespace muster::launcher
