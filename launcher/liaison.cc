#include "launcher/liaison.h"

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/time.h"
#include "client/convert.h"
#include "client/credentials.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kWatchTime = absl::Hours(1);
constexpr absl::Duration kErrandInterval = absl::Milliseconds(500);
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);
constexpr absl::Duration kErrandTimeout = absl::Seconds(1);
// Shorter outages are not worth a warning.
constexpr absl::Duration kQuietOutage = absl::Seconds(1);

}  // namespace

Liaison::Liaison(std::shared_ptr<Client> client, JoinOptions join, const Options& options,
                 Credentials credentials, Hooks hooks)
    : join_(std::move(join)),
      options_(options),
      credentials_(std::move(credentials)),
      hooks_(std::move(hooks)),
      me_(client->membership().value_or(Membership())),
      client_(std::move(client)),
      watcher_([this] { WatchStore(); }),
      errands_([this] { RunErrands(); }) {}

Liaison::~Liaison() {
  listener_.reset();
  Lock lock(mutex_);
  over_ = true;
  const std::shared_ptr<Client> unsettled = settled_ ? nullptr : client_;
  lock.unlock();
  changed_.notify_all();
  if (unsettled != nullptr) unsettled->Close();
  watcher_.join();
  errands_.join();
}

std::shared_ptr<Client> Liaison::client() const {
  const Lock lock(mutex_);
  return client_;
}

bool Liaison::Pause(absl::Duration time) {
  Lock lock(mutex_);
  return !changed_.wait_for(lock, absl::ToChronoNanoseconds(time), [this] { return over_; });
}

void Liaison::Wake() {
  errand_due_ = true;
  changed_.notify_all();
}

// -------------------------------------------------------------------------------------------------
// What the supervisor asks for

absl::StatusOr<uint16_t> Liaison::Listen(const Ip& bind) {
  MUSTER_ASSIGN_OR_RETURN(listener_,
                          PeerListener::Start(bind, PeerToken(options_.peer_secret),
                                              std::bind_front(&Liaison::OnPeerMessage, this)));
  return listener_->port();
}

void Liaison::Introduce(const Setup& setup) {
  const Lock lock(mutex_);
  setup_ = &setup;
}

void Liaison::ReportPids(const std::vector<int>& pids) {
  const Lock lock(mutex_);
  if (me_.node_rank == 0) {
    pids_by_node_[0].assign(pids.begin(), pids.end());
  } else {
    unsent_pids_ = pids;
  }
  Wake();
}

void Liaison::ReportExit(int rank) {
  const Lock lock(mutex_);
  exited_ranks_.push_back(rank);
  Wake();
}

void Liaison::ReportFinding(const v1::Problem& finding) {
  // A long wait for a key is often what the script means to do.
  const bool telling = finding.expected() > 0 || finding.code() == v1::Problem::CONFLICT;
  if (telling) PrintWaiting(ToError(finding).Text());
  const Lock lock(mutex_);
  notice_ = telling ? ToStatus(finding) : absl::OkStatus();
  Wake();
}

void Liaison::AnnounceSuccess() {
  PeerMessage message;
  message.set_from_node(static_cast<uint32_t>(me_.node_rank));
  message.set_finished(true);
  CallPeers(OtherPeers(), message);
}

std::optional<Ending> Liaison::Settle(const Ending& ending, const Deadline& deadline) {
  do {
    const absl::StatusOr<AttemptState> state = client()->EndAttempt(ending, kErrandTimeout);
    if (state.ok() && state->ending && !state->ending->abandoned) {
      const Lock lock(mutex_);
      settled_ = true;
      return state->ending;
    }
  } while (!deadline.Passed() && Pause(kRetryPause));
  return std::nullopt;
}

void Liaison::Announce(const Ending& ending) {
  PeerMessage message;
  *message.mutable_ending() = ToProto(ending);
  CallPeers(OtherPeers(), message);
}

Ending Liaison::Failed(Ending ending) const {
  ending.outcome = Ending::Outcome::kFailed;
  ending.last = me_.restart_count >= options_.max_restarts;
  return ending;
}

Ending Liaison::WithoutNode(std::string cause) const {
  const Lock lock(mutex_);
  const int minimum = join_.world_size_min.value_or(me_.node_count);
  // As in torchrun, a change of members costs no restart.
  if (me_.node_count - 1 + state_.queued >= minimum)
    return {Ending::Outcome::kResized, std::move(cause)};
  return Failed({.cause = std::move(cause)});
}

// -------------------------------------------------------------------------------------------------
// The store

void Liaison::WatchStore() {
  for (uint64_t version = 0; Pause(absl::ZeroDuration());) {
    const absl::StatusOr<AttemptState> state = client()->WatchAttempt(version, kWatchTime);
    const bool abandoned = state.ok() && state->ending && state->ending->abandoned;
    if (abandoned || absl::IsDataLoss(state.status())) {
      if (!Restore()) return;
      version = 0;
    } else if (!state.ok()) {
      Pause(kRetryPause);
    } else if (state->ending) {
      Lock lock(mutex_);
      settled_ = true;
      lock.unlock();
      return hooks_.on_ending(*state->ending, true);
    } else {
      version = state->version;
      Digest(*state);
    }
  }
}

void Liaison::Digest(const AttemptState& state) {
  Lock lock(mutex_);
  const bool news = state.notice != state_.notice && !state.notice.empty();
  const bool finishing = !exited_ranks_.empty();
  state_ = state;
  Wake();
  lock.unlock();
  if (news && me_.node_rank != 0) PrintWaiting(state.notice);
  if (me_.node_rank == 0 && state.queued > 0 && me_.node_count < join_.world_size && !finishing) {
    Propose({Ending::Outcome::kResized, "another node has come"});
  }
}

bool Liaison::Restore() {
  Lock lock(mutex_);
  seated_ = false;
  state_ = {};
  const Setup* const setup = setup_;
  const bool finished = exited_ranks_.size() == static_cast<size_t>(me_.rank_count);
  lock.unlock();
  if (setup == nullptr) {
    Propose(Failed({.cause = "the store lost track of the job before its workers had started"}));
    return false;
  }
  if (finished) return false;

  JoinOptions join = join_;
  join.rank = me_.node_rank;
  join.timeout = kWatchTime;
  join.restore = {me_.attempt, me_.run_id, me_.restart_count, {}};
  for (const Card& card : setup->cards) {
    join.restore->nodes.push_back({card.host(), static_cast<int>(card.workers())});
  }
  ClientOptions options = {.address = client()->address(),
                           .job = client()->job(),
                           .timeout = kWatchTime,
                           .on_progress = [](const std::string&) {},
                           .token = client()->TokenFor(client()->job()).value_or(""),
                           .command = std::vector<std::string>()};
  while (Pause(absl::ZeroDuration())) {
    absl::StatusOr<Client> made = Client::Create(WithCredentials(options, credentials_));
    if (!made.ok()) return false;
    const auto fresh = std::make_shared<Client>(*std::move(made));
    lock.lock();
    if (over_) return false;
    const std::shared_ptr<Client> old = std::exchange(client_, fresh);
    lock.unlock();
    const absl::Status status = fresh->Join(join).status();
    if (status.ok()) {
      PrintInfo("the store had lost track of this node, which has taken its place back");
      lock.lock();
      seated_ = true;
      exits_reported_ = 0;
      Wake();
      return true;
    }
    if (absl::IsAborted(status)) {
      lock.lock();
      settled_ = true;
      lock.unlock();
      hooks_.on_ending({Ending::Outcome::kResized, Error(status).headline()}, true);
      return false;
    }
    // What one hosted store gave its members is of no use at the next, but the user's token may be.
    if (absl::IsPermissionDenied(status) && !std::exchange(options.token, "").empty()) continue;
    if (!discovery::StoreWentAway(status)) {
      if (!absl::IsCancelled(status)) {
        PrintWarning(Error(status).Note("the workers carry on without the store").Text());
      }
      return false;
    }
    Pause(kRetryPause);
  }
  return false;
}

// -------------------------------------------------------------------------------------------------
// Errands

void Liaison::RunErrands() {
  while (true) {
    Lock lock(mutex_);
    changed_.wait_for(lock, absl::ToChronoNanoseconds(kErrandInterval),
                      [this] { return over_ || errand_due_; });
    if (over_) return;
    errand_due_ = false;
    if (settled_) continue;
    lock.unlock();
    FollowContact();
    SendReports();
    CallSuspects();
  }
}

void Liaison::FollowContact() {
  absl::Status contact = client()->AwaitStore(absl::ZeroDuration());
  contact.Update(refusal_);
  Lock lock(mutex_);
  const bool seated = seated_;
  lock.unlock();
  if (contact.ok() && seated) {
    out_of_contact_since_.reset();
    if (!std::exchange(warned_, false)) return;
    PrintInfo("back in contact with the store");
    return hooks_.on_contact(true);
  }
  if (!out_of_contact_since_) out_of_contact_since_ = Now();
  if (warned_ || Now() - *out_of_contact_since_ < kQuietOutage) return;
  warned_ = true;
  if (!contact.ok()) PrintWarning(Error(contact).headline() + "; the workers carry on");
  hooks_.on_contact(false);
}

void Liaison::SendReports() {
  Lock lock(mutex_);
  if (setup_ == nullptr) return;
  const Setup& setup = *setup_;
  while ((!out_of_contact_since_ || !refusal_.ok()) && exits_reported_ < exited_ranks_.size()) {
    const size_t index = exits_reported_;
    const int rank = exited_ranks_[index];
    lock.unlock();
    const absl::Status told = client()->ReportExit(rank, kErrandTimeout);
    refusal_ = absl::IsResourceExhausted(told) ? told : absl::OkStatus();
    lock.lock();
    if (!told.ok()) break;
    if (exits_reported_ == index) ++exits_reported_;
  }
  const std::optional<absl::Status> notice = std::exchange(notice_, std::nullopt);
  const std::vector<int> own_pids = std::exchange(unsent_pids_, {});
  std::map<int, std::vector<uint32_t>> pids;
  if (pids_by_node_.size() == setup.cards.size()) pids.swap(pids_by_node_);
  lock.unlock();

  if (notice && !out_of_contact_since_) client()->SetNotice(*notice, kErrandTimeout).IgnoreError();
  if (!own_pids.empty()) {
    PeerMessage message;
    message.set_from_node(static_cast<uint32_t>(me_.node_rank));
    message.mutable_worker_pids()->Assign(own_pids.begin(), own_pids.end());
    CallPeer(PeerAt(0), message);
  }
  if (pids.empty() || setup.worker_store == nullptr) return;
  std::vector<v1::Process> workers;
  for (const auto& [node, node_pids] : pids) {
    const Card& card = setup.cards[static_cast<size_t>(node)];
    v1::Process process;
    process.set_host(card.host());
    *process.mutable_addresses() = card.addresses();
    if (card.network() == setup.cards[0].network())
      process.add_addresses(Ip::Loopback().ToString());
    for (const uint32_t pid : node_pids) workers.emplace_back(process).set_pid(pid);
  }
  setup.worker_store->ExpectWorkers(std::move(workers));
}

void Liaison::CallSuspects() {
  Lock lock(mutex_);
  if (proposed_) return;
  if (setup_ == nullptr) {
    if (state_.lost.empty()) return;
    const std::string cause = state_.lost.front().text;
    lock.unlock();
    return Propose(WithoutNode(cause));
  }
  std::set<int> lost_ranks;
  for (const RankReport& report : state_.lost)
    lost_ranks.insert(report.ranks.begin(), report.ranks.end());
  std::vector<int> suspects;
  int first_rank = 0;
  for (int node = 0; const Card& card : setup_->cards) {
    if (lost_ranks.contains(first_rank) && !warned_) suspects.push_back(node);
    first_rank += static_cast<int>(card.workers());
    ++node;
  }
  for (int step = 1; out_of_contact_since_ && suspects.empty() && step < me_.node_count; ++step) {
    const int next = (me_.node_rank + step) % me_.node_count;
    if (!finished_nodes_.contains(next)) suspects.push_back(next);
  }
  lock.unlock();

  for (const int node : suspects) {
    if (node == me_.node_rank) continue;
    PeerAnswer answer = CallPeer(PeerAt(node), {});
    if (answer == PeerAnswer::kSilent) answer = CallPeer(PeerAt(node), {});
    lock.lock();
    const bool finished = finished_nodes_.contains(node);
    lock.unlock();
    // Silence counts only if the store is in reach: otherwise this node may be the one cut off.
    const bool witnessed =
        !out_of_contact_since_ && client()->AwaitStore(absl::ZeroDuration()).ok();
    if (finished) continue;
    if (answer == PeerAnswer::kGone)
      return Propose(WithoutNode(Name(node) + " was killed or crashed"));
    if (answer == PeerAnswer::kSilent && witnessed) {
      return Propose(WithoutNode(Name(node) + " answers neither the store nor its peers"));
    }
    if (witnessed && reprieved_.insert(node).second) {
      PrintWarning(absl::StrCat("the store has lost ", Name(node),
                                ", but it answers; the workers carry on"));
    }
  }
}

// -------------------------------------------------------------------------------------------------
// Peers

void Liaison::OnPeerMessage(const PeerMessage& message) {
  if (message.has_ending()) {
    v1::AttemptState state;
    *state.mutable_ending() = message.ending();
    return hooks_.on_ending(FromProto(state).ending.value_or(Ending()), false);
  }
  if (message.from_node() >= static_cast<uint32_t>(me_.node_count)) return;
  const auto node = static_cast<int>(message.from_node());
  const Lock lock(mutex_);
  if (message.finished()) finished_nodes_.insert(node);
  if (message.worker_pids().empty()) return;
  pids_by_node_[node].assign(message.worker_pids().begin(), message.worker_pids().end());
  Wake();
}

void Liaison::Propose(const Ending& ending) {
  Lock lock(mutex_);
  const bool in_setup = setup_ == nullptr;
  if (std::exchange(proposed_, true)) return;
  lock.unlock();
  // The supervisor is then waiting in a collective, which only the store can fail.
  if (in_setup) client()->EndAttempt(ending, kErrandTimeout).IgnoreError();
  hooks_.on_ending(ending, false);
}

std::string Liaison::PeerToken(const std::string& peer_secret) const {
  return absl::StrCat(me_.run_id, " ", me_.attempt, " ", peer_secret, "\n");
}

Peer Liaison::PeerAt(int node) const {
  const Lock lock(mutex_);
  const Card& card = setup_->cards[static_cast<size_t>(node)];
  Peer peer = {{card.addresses().begin(), card.addresses().end()},
               static_cast<uint16_t>(card.peer_port()),
               PeerToken(card.peer_secret())};
  if (card.network() == setup_->cards[static_cast<size_t>(me_.node_rank)].network()) {
    peer.addresses = {Ip::Loopback().ToString()};
  } else if (card.network() == setup_->cards[0].network()) {
    peer.addresses = {setup_->master_address};
  }
  return peer;
}

std::vector<Peer> Liaison::OtherPeers() const {
  Lock lock(mutex_);
  if (setup_ == nullptr) return {};
  lock.unlock();
  std::vector<Peer> peers;
  for (int node = 0; node < me_.node_count; ++node) {
    if (node != me_.node_rank) peers.push_back(PeerAt(node));
  }
  return peers;
}

std::string Liaison::Name(int node) const {
  const Lock lock(mutex_);
  return absl::StrCat("the launcher of node ", node, " (",
                      Printable(setup_->cards[static_cast<size_t>(node)].host()), ")");
}

}  // namespace muster::launcher
