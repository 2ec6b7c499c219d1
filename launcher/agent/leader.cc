#include "launcher/agent/leader.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "launcher/agent/compare_nodes.h"
#include "launcher/agent/restart_policy.h"

namespace muster::launcher {
namespace {

// Once one node has failed to reach the leader, the others get this long to succeed or fail too.
constexpr absl::Duration kOtherCallsTime = absl::Seconds(3);
constexpr size_t kSuspectsMax = 64;
constexpr size_t kWarnedNodesMax = 16;

}  // namespace

Leader::Leader(Context& context, StoreContact& store, AttemptFacts& facts,
               const WorkerGroup& workers, NodeWatch& watch, uint32_t& failed_calls)
    : context_(context),
      store_(store),
      facts_(facts),
      workers_(workers),
      node_watch_(watch),
      failed_calls_(failed_calls),
      opening_(context.NewId()),
      nodes_(facts.info.node_count()) {
  nodes_[0].info = store.DescribeNode();
  for (uint32_t node_rank = 1; node_rank < nodes_.size(); ++node_rank)
    by_word_.emplace_hint(by_word_.end(), absl::InfinitePast(), node_rank);
  const auto& addresses = facts.state.addresses();
  const bool on_loopback = facts.info.one_host() && context.config.master_address.empty();
  context.Do(OpenWorkerStore{opening_, on_loopback, {addresses.begin(), addresses.end()}});
}

void Leader::On(const Event& event) {
  nat_checker_.On(event);
  if (const auto* opened = std::get_if<WorkerStoreOpened>(&event);
      opened && opened->id == opening_) {
    OnWorkerStoreOpened(*opened);
  } else if (const auto* closed = std::get_if<PeerClosed>(&event)) {
    const auto entry = node_ranks_by_link_.extract(closed->link);
    if (!entry) return;
    nodes_[entry.mapped()].link = 0;
    hung_up_.Add(RankSet::Of(entry.mapped()));
  } else if (const auto* received = std::get_if<PeerReceived>(&event)) {
    const auto known = node_ranks_by_link_.find(received->link);
    if (known == node_ranks_by_link_.end()) return OnHello(*received);
    if (received->message.has_ping()) OnPing(known->second, received->message.ping());
    if (received->message.has_ack()) OnAck(known->second, received->message.ack());
    if (received->message.has_answer() && job_watch_)
      job_watch_->OnAnswer(known->second, received->message.answer());
  }
}

void Leader::OnWorkerStoreOpened(const WorkerStoreOpened& opened) {
  if (!opened.status.ok()) return facts_.own_error.Update(opened.status);
  const NodeInfo& node = nodes_[0].info;
  info_.emplace();
  info_->set_host(node.host());
  info_->set_network(node.network());
  *info_->mutable_addresses() = node.addresses();
  info_->set_peer_port(node.peer_port());
  info_->set_master_port(opened.port);
  info_->set_store_identity(opened.identity);
  info_->set_bound_address(node.bound_address());
  info_->set_secret(context_.config.secret);
  info_->set_has_chosen_address(node.has_chosen_address());
  info_->set_hosts_store(store_.is_hosted_here());
  for (const std::string& address : facts_.addresses) {
    if (std::ranges::count(node.addresses(), address) == 0) info_->set_outer_address(address);
  }
  if (!node.outer_address().empty()) info_->set_outer_address(node.outer_address());
  facts_.report_due = true;
}

void Leader::OnHello(const PeerReceived& received) {
  const Hello& hello = received.message.hello();
  const uint32_t node_rank = hello.node_rank();
  if (hello.secret() != context_.config.secret || hello.attempt_id() != facts_.info.id() ||
      node_rank == 0 || node_rank >= nodes_.size()) {
    return context_.Do(ClosePeer{received.link});
  }
  Node& node = nodes_[node_rank];
  // The hello of a link that the follower has given up on may come after that of its next link.
  if (node.link != 0) {
    context_.Do(ClosePeer{node.link});
    node_ranks_by_link_.erase(node.link);
  }
  node.info = hello.node();
  const bool is_remote = node.info.network() != nodes_[0].info.network();
  if (node.address.empty()) {
    ++callers_;
    if (is_remote) {
      nat_checker_.Check(node.info.host(), received.address, node.info.addresses(),
                         node.info.outer_address(), node.info.peer_port());
    }
  }
  // Its workers will call the workers' store from that address too.
  if (is_remote && std::ranges::count(node.info.addresses(), received.address) == 0)
    node.info.add_addresses(received.address);
  node.address = node.info.bound_address().empty() ? received.address : node.info.bound_address();
  node.link = received.link;
  node_ranks_by_link_[received.link] = node_rank;
  hung_up_.Remove(RankSet::Of(node_rank));
  if (address_from_outside_.empty() && is_remote) {
    address_from_outside_ = hello.leader_address();
    failed_calls_ = 0;
  }
  if (announced_) return SendEnding(node.link);
  if (!start_) return;
  SendStart(node_rank);
  PeerMessage message;
  *message.mutable_stall() = job_watch_->stall();
  context_.Do(SendToPeer{node.link, std::move(message)});
}

void Leader::OnPing(uint32_t node_rank, const Ping& ping) {
  if (ping.finished()) MarkFinished(node_rank);
  if (ping.has_proposal()) facts_.Propose(ping.proposal());
  if (job_watch_) job_watch_->OnActivity(node_rank, ping.activity());
  if (job_watch_ && ping.has_failure()) job_watch_->OnFailure(node_rank, ping.failure());
  NotePids(node_rank, {ping.worker_pids().begin(), ping.worker_pids().end()});
  PeerMessage message;
  Pong& pong = *message.mutable_pong();
  pong.set_echo(ping.stamp());
  pong.set_stamp(absl::ToUnixNanos(context_.now));
  pong.set_finished(workers_.finished());
  if (LastWord() != absl::InfinitePast())
    *pong.mutable_word_age() = ToProto(context_.now - LastWord());
  context_.Do(SendToPeer{nodes_[node_rank].link, std::move(message)});
}

void Leader::OnAck(uint32_t node_rank, const Ack& ack) {
  Node& node = nodes_[node_rank];
  if (by_word_.erase({node.word, node_rank}) == 0) return;
  node.word = std::max(node.word, std::min(absl::FromUnixNanos(ack.echo()), context_.now));
  by_word_.emplace(node.word, node_rank);
}

void Leader::MarkFinished(uint32_t node_rank) {
  by_word_.erase({nodes_[node_rank].word, node_rank});
  finished_.Add(RankSet::Of(node_rank));
}

void Leader::NotePids(uint32_t node_rank, std::vector<uint32_t> pids) {
  if (pids.empty() || !nodes_[node_rank].pids.empty()) return;
  nodes_[node_rank].pids = std::move(pids);
  if (++nodes_with_pids_ < nodes_.size()) return;
  ExpectWorkers expect;
  for (const Node& node : nodes_) {
    v1::Process process;
    process.set_host(node.info.host());
    *process.mutable_addresses() = node.info.addresses();
    if (node.info.network() == nodes_[0].info.network()) process.add_addresses(kLoopbackAddress);
    for (const uint32_t pid : node.pids) expect.workers.emplace_back(process).set_pid(pid);
  }
  context_.Do(std::move(expect));
  facts_.report_due = true;
}

void Leader::OnStoreNews() {
  const RankSet known = RankSet::Parse(facts_.state.finished_nodes()).value_or(RankSet());
  for (const int node_rank : known.Minus(finished_).ToVector()) {
    if (static_cast<size_t>(node_rank) < nodes_.size())
      MarkFinished(static_cast<uint32_t>(node_rank));
  }
  // A node that has lost the store can tell it through this one that it has finished.
  if (!facts_.proposal && finished_.size() > std::max(known.size(), relayed_finishes_)) {
    relayed_finishes_ = finished_.size();
    facts_.report_due = true;
  }
  hung_up_.Remove(RankSet::Parse(facts_.state.left_nodes()).value_or(RankSet()));
  WarnOfNodesThatLostTheStore();
}

void Leader::WarnOfNodesThatLostTheStore() {
  for (const v1::RunState::Node& lost : facts_.state.silent()) {
    if (facts_.proposal || warned_of_.size() == kWarnedNodesMax) return;
    if (lost.node_rank() >= nodes_.size()) continue;
    const Node& node = nodes_[lost.node_rank()];
    if (context_.now - node.word > facts_.lease() / 2) continue;
    if (!warned_of_.insert(lost.node_rank()).second) continue;
    context_.Warn(absl::StrCat("the store has lost the launcher of ",
                               NameNode(lost.node_rank(), node.info.host()),
                               ", but it answers; the workers carry on"));
  }
}

void Leader::Advance() {
  NotePids(0, {workers_.pids().begin(), workers_.pids().end()});
  if (workers_.finished()) MarkFinished(0);
  if (finished_.size() == nodes_.size()) facts_.Propose(ProposeSuccess());
  if (!facts_.proposal && !start_ && info_ && callers_ + 1 == nodes_.size() &&
      nat_checker_.IsOver())
    Begin();
  if (job_watch_) job_watch_->Advance();
  if (facts_.proposal) return;
  if (!start_) return LeaveOutUnreachable();
  const bool is_finishing =
      !workers_.succeeded().empty() || !finished_.empty() || facts_.state.any_finished();
  if (facts_.state.ready_spares() > 0 && nodes_.size() < context_.config.join.world().max() &&
      !is_finishing && !job_watch_->has_failure()) {
    facts_.Propose(ProposeGrowth());
  }
}

void Leader::Begin() {
  AdmitWorkers admit;
  std::vector<NodeInfo> infos;
  for (const Node& node : nodes_) {
    infos.push_back(node.info);
    if (node.info.network() == nodes_[0].info.network()) admit.users.push_back(node.info.uid());
    admit.addresses.insert(admit.addresses.end(), node.info.addresses().begin(),
                           node.info.addresses().end());
  }
  context_.Do(std::move(admit));
  std::string master_address = context_.config.master_address;
  if (master_address.empty())
    master_address = address_from_outside_.empty() ? kLoopbackAddress : address_from_outside_;
  starts_ = PlanStart(infos, master_address, context_.config.program);
  if (const std::optional<Error> warning = nat_checker_.TakeWarning()) {
    for (StartInfo& start : starts_) start.add_warnings(warning->Text());
  }
  start_ = starts_[0];
  job_watch_.emplace(context_, store_, facts_, node_watch_, infos,
                     [this](const PeerMessage& message) { return Broadcast(message); });
  for (const auto& [link, node_rank] : node_ranks_by_link_) SendStart(node_rank);
}

void Leader::LeaveOutUnreachable() {
  const uint32_t count = facts_.state.unreachable_count();
  if (count == 0) return;
  if (!unreachable_since_) unreachable_since_ = context_.now;
  if (callers_ + count + 1 < nodes_.size() && !context_.Due(*unreachable_since_ + kOtherCallsTime))
    return;
  const Error reason = ToError(facts_.state.unreachable());
  // If nobody reaches this node and more than one has tried, the fault is more likely here.
  if (address_from_outside_.empty() && (failed_calls_ += count) > 1) {
    return facts_.own_error.Update(Failure("the other nodes cannot reach this one")
                                       .Note(Error(reason).Hint("").OneLine())
                                       .Hint(Printable(reason.hint())));
  }
  v1::Ending ending = EndingForLostNode(Printable(reason.headline()), "");
  for (const std::string& note : reason.notes()) ending.add_details(Printable(note));
  if (count > 1) ending.add_details(absl::StrCat("nor can ", Count(count - 1, "other node")));
  ending.set_hint(Printable(reason.hint()));
  v1::Proposal proposal = ProposeDeparture(context_.config, facts_.info, std::move(ending), count);
  proposal.set_leaves_out_unreachable(true);
  facts_.Propose(std::move(proposal));
}

void Leader::SendStart(uint32_t node_rank) {
  PeerMessage message;
  *message.mutable_start() = starts_[node_rank];
  context_.Do(SendToPeer{nodes_[node_rank].link, std::move(message)});
}

void Leader::SendEnding(uint64_t link) {
  PeerMessage message;
  *message.mutable_ending() = *facts_.proposal;
  context_.Do(SendToPeer{link, std::move(message)});
}

RankSet Leader::Broadcast(const PeerMessage& message) {
  RankSet reached;
  for (const auto& [link, node_rank] : node_ranks_by_link_) {
    context_.Do(SendToPeer{link, message});
    reached.Add(RankSet::Of(node_rank));
  }
  return reached;
}

void Leader::Flush() {
  if (!facts_.proposal) return;
  // Workers that are still stopping keep their leases until this node's have gone.
  if (!final_word_ && workers_.state() != v1::NodeReport::RUNNING) {
    final_word_ = LastWord();
    facts_.report_due = true;
  }
  if (announced_ && (announced_ == v1::Ending::FINISHED || !facts_.succeeded())) return;
  announced_ = facts_.proposal->ending().outcome();
  for (const auto& [link, node_rank] : node_ranks_by_link_) SendEnding(link);
}

void Leader::CloseLinks() {
  nat_checker_.CloseLinks();
  for (const auto& [link, node_rank] : std::exchange(node_ranks_by_link_, {}))
    context_.Do(ClosePeer{link});
}

absl::Time Leader::LastWord() const {
  return final_word_.value_or(by_word_.empty() ? context_.now : by_word_.begin()->first);
}

void Leader::FillReport(v1::NodeReport& report) const {
  if (info_ && !facts_.proposal) *report.mutable_leader() = *info_;
  if (job_watch_ && !facts_.proposal) job_watch_->FillReport(report);
  report.set_finished_nodes(finished_.ToString());
  report.set_all_workers_started(nodes_with_pids_ == nodes_.size());
  if (final_word_)
    *report.mutable_last_word_age() = ToProto(std::min(context_.now - *final_word_, kTimeoutMax));
}

Suspect Leader::SuspectOf(uint32_t node_rank) const {
  const Node& node = nodes_[node_rank];
  return {node_rank, node.info.host(), node.address, static_cast<uint16_t>(node.info.peer_port())};
}

std::vector<Suspect> Leader::Suspects() {
  std::vector<Suspect> suspects;
  if (!store_.Answers()) {
    for (const auto& [begin, end] : hung_up_.ranges()) {
      for (uint32_t node_rank = begin; node_rank < end; ++node_rank) {
        if (suspects.size() == kSuspectsMax) return suspects;
        suspects.push_back(SuspectOf(node_rank));
      }
    }
    return suspects;
  }
  for (const v1::RunState::Node& node : facts_.state.disconnected()) {
    if (hung_up_.Contains(node.node_rank())) suspects.push_back(SuspectOf(node.node_rank()));
  }
  for (Suspect& suspect : SuspectsOfStore(facts_, workers_, nodes_[0].info.network())) {
    if (suspect.node_rank < nodes_.size() && nodes_[suspect.node_rank].address.empty())
      suspects.push_back(std::move(suspect));
  }
  return suspects;
}

std::optional<v1::Ending> Leader::BlameSilentNode() {
  const auto host = [this](const v1::RunState::Node& node) {
    return node.host().empty() && node.node_rank() < nodes_.size()
               ? nodes_[node.node_rank()].info.host()
               : node.host();
  };
  const auto name = [&host](const v1::RunState::Node& node) {
    return NameNode(node.node_rank(), host(node));
  };
  for (const v1::RunState::Node& node : facts_.state.silent()) {
    if (node.node_rank() >= nodes_.size() || finished_.Contains(node.node_rank()) ||
        context_.now - nodes_[node.node_rank()].word < facts_.lease() / 2) {
      continue;
    }
    return EndingForLostNode(
        absl::StrCat("the launcher of ", name(node), " answers neither the store nor its peers"),
        host(node));
  }
  return EndingForLostNode(absl::StrCat("the launcher of ", name(facts_.state.silent(0)),
                                        " does not answer the store, and that of ",
                                        NameUnheardNode(), " does not answer node 0"),
                           "");
}

std::string Leader::NameUnheardNode() const {
  if (by_word_.empty()) return "the other nodes";
  const uint32_t oldest = by_word_.begin()->second;
  return NameNode(oldest, nodes_[oldest].info.host());
}

}  // namespace muster::launcher
