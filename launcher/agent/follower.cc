#include "launcher/agent/follower.h"

#include "absl/strings/str_cat.h"
#include "base/address.h"
#include "base/host_identity.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "launcher/agent/restart_policy.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kDialTimeout = absl::Seconds(2);
constexpr absl::Duration kRedialPause = absl::Milliseconds(250);
constexpr absl::Duration kSearchPause = absl::Seconds(1);
// How long the leader's peer port may stay silent after its workers' store has answered.
constexpr absl::Duration kFirstAnswerTime = absl::Seconds(5);
// A link that has carried no answer for this many renewals is replaced, since TCP may take long to
// notice that a path works again.
constexpr int kMissedPongsMax = 3;

}  // namespace

void Follower::On(const Event& event) {
  nat_checker_.On(event);
  if (const auto* found = std::get_if<LeaderFound>(&event); found && found->id == search_) {
    search_ = 0;
    address_ = found->address.value_or("");
    found_at_ = context_.now;
    next_try_ = found->address.ok() ? context_.now : context_.now + kSearchPause;
    if (!found->address.ok()) return NoteUnreachable(found->address.status());
    nat_checker_.Check(leader_->host(), address_, leader_->addresses(), leader_->outer_address(),
                       leader_->peer_port());
  } else if (const auto* opened = std::get_if<PeerConnected>(&event);
             opened && opened->link == link_) {
    PeerMessage message;
    Hello& hello = *message.mutable_hello();
    hello.set_attempt_id(facts_.info.id());
    hello.set_secret(leader_->secret());
    hello.set_node_rank(facts_.place.node_rank());
    *hello.mutable_node() = store_.DescribeNode();
    hello.set_leader_address(address_);
    context_.Do(SendToPeer{link_, std::move(message)});
    link_is_open_ = true;
    sent_finished_ = sent_proposal_ = sent_pids_ = sent_failure_ = false;
    next_ping_ = context_.now;
    next_try_ = context_.now + kMissedPongsMax * facts_.renewal_interval();
  } else if (const auto* closed = std::get_if<PeerClosed>(&event);
             closed && closed->link == link_) {
    link_ = 0;
    link_is_open_ = false;
    next_try_ = context_.now + kRedialPause;
  } else if (const auto* received = std::get_if<PeerReceived>(&event)) {
    if (received->link == link_) return Receive(received->message);
    context_.Do(ClosePeer{received->link});
  }
}

void Follower::Receive(const PeerMessage& message) {
  if (message.has_ending()) facts_.Propose(message.ending());
  if (message.has_question()) watch_.Ask(message.question());
  if (message.has_stall() && !facts_.proposal) watch_.Show(message.stall());
  if (message.has_start()) {
    start_ = message.start();
    if (leader_->network() != context_.config.node.network()) start_->set_master_address(address_);
  }
  if (!message.has_pong()) return;
  const Pong& pong = message.pong();
  last_pong_ = context_.now;
  next_try_ = context_.now + kMissedPongsMax * facts_.renewal_interval();
  unreachable_ = absl::OkStatus();
  leader_finished_ = leader_finished_ || pong.finished();
  if (pong.has_word_age()) {
    const absl::Time asked = std::min(absl::FromUnixNanos(pong.echo()), context_.now);
    last_word_ = std::max(last_word_, asked - AtMost(FromProto(pong.word_age())));
  }
  // A node whose workers have stopped gives no more word, so that the others' leases run out.
  if (workers_.state() == v1::NodeReport::STOPPED) return;
  last_ack_ = context_.now;
  PeerMessage ack;
  ack.mutable_ack()->set_echo(pong.stamp());
  context_.Do(SendToPeer{link_, std::move(ack)});
}

void Follower::OnStoreNews() {
  if (!leader_ && facts_.state.has_leader()) leader_ = facts_.state.leader();
  leader_finished_ = leader_finished_ || facts_.state.leader_finished();
}

void Follower::NoteUnreachable(const absl::Status& error) {
  if (unreachable_.ok()) facts_.report_due = true;
  unreachable_ = error;
}

void Follower::Advance() {
  if (facts_.proposal && facts_.proposal->leaves_out_unreachable())
    facts_.own_error.Update(unreachable_);
  if (!leader_) return;
  if (address_.empty()) AdvanceSearch();
  if (address_.empty() || !nat_checker_.IsOver()) return;
  if (const std::optional<Error> warning = nat_checker_.TakeWarning()) {
    context_.Warn(warning->Text());
    leader_is_behind_nat_ = true;
    found_at_ = context_.now;
  }
  AdvanceLink();
}

void Follower::AdvanceSearch() {
  if (leader_->network() == context_.config.node.network()) {
    address_ = leader_->bound_address().empty() ? kLoopbackAddress : leader_->bound_address();
    found_at_ = context_.now;
  } else if (search_ == 0 && !facts_.proposal && context_.Due(next_try_)) {
    search_ = store_.SearchFor(*leader_, /*needs_worker_store=*/true);
  }
}

void Follower::AdvanceLink() {
  const auto port = static_cast<uint16_t>(leader_->peer_port());
  if (last_pong_ == absl::InfinitePast() && unreachable_.ok() &&
      context_.Due(found_at_ + kFirstAnswerTime)) {
    NoteUnreachable(
        Failure(absl::StrCat(Printable(context_.config.node.host()),
                             " cannot reach rank 0's host, ", Printable(leader_->host())))
            .Note(Endpoint{address_, port}.ToString() + ": its launcher does not answer")
            .Note(leader_is_behind_nat_ ? "that host is behind NAT" : "")
            .Hint(leader_is_behind_nat_ ? kNatHint : "allow all TCP between the nodes"));
  }
  if (!context_.Due(next_try_)) return;
  CloseLinks();
  link_ = context_.NewId();
  context_.Do(DialPeer{link_, address_, port});
  context_.Due(next_try_ = context_.now + kDialTimeout);
}

void Follower::Flush() {
  std::vector<Answer> answers = watch_.TakeAnswers();
  if (!link_is_open_) return;
  for (Answer& answer : answers) {
    PeerMessage message;
    *message.mutable_answer() = std::move(answer);
    context_.Do(SendToPeer{link_, std::move(message)});
  }
  const bool has_failure = watch_.failure() && !sent_failure_;
  const bool has_proposal = facts_.proposal && !sent_proposal_;
  const bool has_pids = !workers_.pids().empty() && !sent_pids_;
  if (!context_.Due(next_ping_) && workers_.finished() == sent_finished_ && !has_proposal &&
      !has_pids && !has_failure) {
    return;
  }
  PeerMessage message;
  Ping& ping = *message.mutable_ping();
  ping.set_stamp(absl::ToUnixNanos(context_.now));
  ping.set_finished(sent_finished_ = workers_.finished());
  if (has_proposal) *ping.mutable_proposal() = *facts_.proposal;
  if (has_pids) ping.mutable_worker_pids()->Assign(workers_.pids().begin(), workers_.pids().end());
  if (has_failure) *ping.mutable_failure() = *watch_.failure();
  *ping.mutable_activity() = watch_.DescribeActivity();
  sent_failure_ = watch_.failure().has_value();
  sent_proposal_ = facts_.proposal.has_value();
  sent_pids_ = !workers_.pids().empty();
  context_.Do(SendToPeer{link_, std::move(message)});
  context_.Due(next_ping_ = context_.now + facts_.renewal_interval());
}

void Follower::CloseLinks() {
  nat_checker_.CloseLinks();
  if (link_ != 0) context_.Do(ClosePeer{std::exchange(link_, 0)});
  link_is_open_ = false;
}

void Follower::FillReport(v1::NodeReport& report) const {
  if (!unreachable_.ok()) *report.mutable_unreachable() = ToProblem(unreachable_);
  if (workers_.state() == v1::NodeReport::STOPPED)
    *report.mutable_last_word_age() = ToProto(std::min(context_.now - last_ack_, kTimeoutMax));
}

std::vector<Suspect> Follower::Suspects() {
  std::vector<Suspect> suspects;
  const bool store_answers = store_.Answers();
  // NAT refuses calls to the ports that it does not forward, though the leader lives.
  if (!address_.empty() && !link_is_open_ &&
      !(leader_is_behind_nat_ && last_pong_ == absl::InfinitePast()) &&
      !(store_answers && facts_.state.has_leader_silence()))
    suspects.push_back({0, leader_->host(), address_, static_cast<uint16_t>(leader_->peer_port())});
  if (!store_answers) return suspects;
  for (Suspect& suspect : SuspectsOfStore(facts_, workers_, context_.config.node.network())) {
    if (suspect.node_rank != 0 || !link_is_open_) suspects.push_back(std::move(suspect));
  }
  return suspects;
}

std::optional<v1::Ending> Follower::BlameSilentNode() {
  // The leader knows better who is silent. And a node that has finished may have no word only
  // because it is cut off itself, which must not stop the others.
  if (!context_.Due(last_pong_ + facts_.lease() / 2) || workers_.finished()) return std::nullopt;
  const v1::RunState::Node& silent = facts_.state.silent(0);
  const std::string name = NameNode(silent.node_rank(), silent.host());
  if (silent.node_rank() == 0)
    return EndingForLostNode(
        absl::StrCat("the launcher of ", name, " answers neither the store nor its peers"),
        silent.host());
  return EndingForLostNode(
      absl::StrCat("the launcher of ", name, " does not answer the store, and ",
                   NameNode(facts_.place.node_rank(), context_.config.node.host()),
                   " cannot reach ", NameLeader(), " to ask after it"),
      "");
}

std::string Follower::NameLeader() const { return NameNode(0, leader_ ? leader_->host() : ""); }

std::string Follower::NameUnheardNode() const {
  return HearsLeader() ? "another node" : NameLeader();
}

}  // namespace muster::launcher
