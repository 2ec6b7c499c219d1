// The Peers of any node but node 0. It finds the leader, keeps a connection to it, and dials again
// whenever that breaks or falls silent.
#pragma once

#include "launcher/agent/nat_checker.h"
#include "launcher/agent/node_watch.h"
#include "launcher/agent/peers.h"

namespace muster::launcher {

class Follower final : public Peers {
 public:
  Follower(Context& context, StoreContact& store, AttemptFacts& facts, const WorkerGroup& workers,
           NodeWatch& watch)
      : context_(context), store_(store), facts_(facts), workers_(workers), watch_(watch) {}

  void On(const Event& event) override;
  void OnStoreNews() override;
  void Advance() override;
  void Flush() override;
  void CloseLinks() override;

  const std::optional<StartInfo>& start() const override { return start_; }
  uint16_t master_port() const override { return static_cast<uint16_t>(leader_->master_port()); }
  absl::Time LastWord() const override { return last_word_; }
  void FillReport(v1::NodeReport& report) const override;
  bool HasFinished(uint32_t node_rank) const override { return node_rank == 0 && leader_finished_; }
  std::vector<Suspect> Suspects() override;
  std::optional<v1::Ending> BlameSilentNode() override;
  std::string NameUnheardNode() const override;

 private:
  void Receive(const PeerMessage& message);
  void AdvanceSearch();
  void AdvanceLink();
  void NoteUnreachable(const absl::Status& error);
  std::string NameLeader() const;
  // Returns whether the leader has answered in the last half of a lease.
  bool HearsLeader() const { return context_.now - last_pong_ < facts_.lease() / 2; }

  Context& context_;
  StoreContact& store_;
  AttemptFacts& facts_;
  const WorkerGroup& workers_;
  NodeWatch& watch_;
  std::optional<v1::LeaderInfo> leader_;
  bool leader_finished_ = false;
  // The FindLeader that is under way, or zero.
  uint64_t search_ = 0;
  // The address at which the leader answered, or "", and when it did.
  std::string address_;
  absl::Time found_at_;
  // Why the leader could not be reached, if it has never answered.
  absl::Status unreachable_;
  NatChecker nat_checker_{context_};
  bool leader_is_behind_nat_ = false;

  // Zero while there is no link.
  uint64_t link_ = 0;
  bool link_is_open_ = false;
  // When to search or dial next, or to give up on the link.
  absl::Time next_try_ = absl::InfinitePast();
  absl::Time next_ping_ = absl::InfinitePast();
  // What the leader has been told on this link.
  bool sent_finished_ = false;
  bool sent_proposal_ = false;
  bool sent_pids_ = false;
  bool sent_failure_ = false;

  std::optional<StartInfo> start_;
  absl::Time last_pong_ = absl::InfinitePast();
  absl::Time last_ack_ = absl::InfinitePast();
  absl::Time last_word_ = absl::InfinitePast();
};

}  // namespace muster::launcher
