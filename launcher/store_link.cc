#include "launcher/store_link.h"

#include "absl/strings/str_cat.h"
#include "base/console.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/time.h"
#include "client/credentials.h"
#include "client/proto_conversion.h"
#include "proto/messages.h"

namespace muster::launcher {
namespace {

constexpr absl::Duration kWatchTime = absl::Hours(1);
constexpr absl::Duration kTaskInterval = absl::Milliseconds(500);
constexpr absl::Duration kRetryPause = absl::Milliseconds(100);
constexpr absl::Duration kStoreCallTimeout = absl::Seconds(1);
// An outage of the store that is shorter than this is not worth a warning.
constexpr absl::Duration kOutageWarningDelay = absl::Seconds(1);

}  // namespace

StoreLink::StoreLink(std::shared_ptr<Client> client, JoinOptions join, const Options& options,
                     Credentials credentials, Hooks hooks)
    : join_(std::move(join)),
      options_(options),
      credentials_(std::move(credentials)),
      hooks_(std::move(hooks)),
      membership_(client->membership().value_or(Membership())),
      client_(std::move(client)),
      watcher_([this] { WatchStore(); }),
      task_thread_([this] { RunPeriodicTasks(); }) {}

StoreLink::~StoreLink() {
  listener_.reset();
  Lock lock(mutex_);
  stopping_ = true;
  const std::shared_ptr<Client> to_close = ending_confirmed_ ? nullptr : client_;
  lock.unlock();
  changed_.notify_all();
  if (to_close != nullptr) to_close->Close();
  watcher_.join();
  task_thread_.join();
}

std::shared_ptr<Client> StoreLink::client() const {
  const Lock lock(mutex_);
  return client_;
}

bool StoreLink::SleepUnlessStopping(absl::Duration time) {
  Lock lock(mutex_);
  return !changed_.wait_for(lock, absl::ToChronoNanoseconds(time), [this] { return stopping_; });
}

void StoreLink::WakeTaskThread() {
  tasks_due_ = true;
  changed_.notify_all();
}

// -------------------------------------------------------------------------------------------------
// Calls from the Agent

absl::StatusOr<uint16_t> StoreLink::Listen(const Ip& bind) {
  MUSTER_ASSIGN_OR_RETURN(listener_,
                          PeerListener::Start(bind, PeerToken(options_.peer_secret),
                                              std::bind_front(&StoreLink::OnPeerMessage, this)));
  return listener_->port();
}

void StoreLink::SetBootstrap(const Bootstrap& bootstrap) {
  const Lock lock(mutex_);
  bootstrap_ = &bootstrap;
}

void StoreLink::ReportPids(const std::vector<int>& pids) {
  const Lock lock(mutex_);
  if (membership_.node_rank == 0) {
    pids_by_node_[0].assign(pids.begin(), pids.end());
  } else {
    unsent_pids_ = pids;
  }
  WakeTaskThread();
}

void StoreLink::ReportExit(int rank) {
  const Lock lock(mutex_);
  exited_ranks_.push_back(rank);
  WakeTaskThread();
}

void StoreLink::ReportFinding(const v1::Problem& finding) {
  // A long wait for a key is not shown, since it is often what the script means to do.
  const bool worth_showing = finding.expected() > 0 || finding.code() == v1::Problem::CONFLICT;
  if (worth_showing) PrintWaiting(ToError(finding).Text());
  const Lock lock(mutex_);
  notice_ = worth_showing ? ToStatus(finding) : absl::OkStatus();
  WakeTaskThread();
}

void StoreLink::AnnounceSuccess() {
  PeerMessage message;
  message.set_from_node(static_cast<uint32_t>(membership_.node_rank));
  message.set_finished(true);
  CallPeers(AddressesOfOthers(), message);
}

std::optional<Ending> StoreLink::EndAttemptAtStore(const Ending& ending, const Deadline& deadline) {
  do {
    const absl::StatusOr<AttemptState> state = client()->EndAttempt(ending, kStoreCallTimeout);
    if (state.ok() && state->ending && !state->ending->abandoned) {
      const Lock lock(mutex_);
      ending_confirmed_ = true;
      return state->ending;
    }
  } while (!deadline.Passed() && SleepUnlessStopping(kRetryPause));
  return std::nullopt;
}

void StoreLink::AnnounceEnding(const Ending& ending) {
  PeerMessage message;
  *message.mutable_ending() = ToProto(ending);
  CallPeers(AddressesOfOthers(), message);
}

Ending StoreLink::EndingForFailure(Ending ending) const {
  ending.outcome = Ending::Outcome::kFailed;
  ending.last = membership_.restart_count >= options_.max_restarts;
  return ending;
}

Ending StoreLink::EndingForDepartedNode(std::string cause) const {
  const Lock lock(mutex_);
  const int minimum = join_.world_size_min.value_or(membership_.node_count);
  // As in torchrun, a change of members does not count against --max-restarts.
  if (membership_.node_count - 1 + state_.queued >= minimum)
    return {Ending::Outcome::kResized, std::move(cause)};
  return EndingForFailure({.cause = std::move(cause)});
}

// -------------------------------------------------------------------------------------------------
// Watching the store

void StoreLink::WatchStore() {
  for (uint64_t version = 0; SleepUnlessStopping(absl::ZeroDuration());) {
    const absl::StatusOr<AttemptState> state = client()->WatchAttempt(version, kWatchTime);
    const bool abandoned = state.ok() && state->ending && state->ending->abandoned;
    if (abandoned || absl::IsDataLoss(state.status())) {
      if (!RestoreMembership()) return;
      version = 0;
    } else if (!state.ok()) {
      SleepUnlessStopping(kRetryPause);
    } else if (state->ending) {
      Lock lock(mutex_);
      ending_confirmed_ = true;
      lock.unlock();
      return hooks_.on_ending(*state->ending, true);
    } else {
      version = state->version;
      OnAttemptState(*state);
    }
  }
}

void StoreLink::OnAttemptState(const AttemptState& state) {
  Lock lock(mutex_);
  const bool notice_changed = state.notice != state_.notice && !state.notice.empty();
  const bool finishing = !exited_ranks_.empty();
  state_ = state;
  WakeTaskThread();
  lock.unlock();
  if (notice_changed && membership_.node_rank != 0) PrintWaiting(state.notice);
  if (membership_.node_rank == 0 && state.queued > 0 && membership_.node_count < join_.world_size &&
      !finishing) {
    Propose({Ending::Outcome::kResized, "another node has come"});
  }
}

bool StoreLink::RestoreMembership() {
  Lock lock(mutex_);
  joined_ = false;
  state_ = {};
  const Bootstrap* const bootstrap = bootstrap_;
  const bool finished = exited_ranks_.size() == static_cast<size_t>(membership_.rank_count);
  lock.unlock();
  if (bootstrap == nullptr) {
    Propose(EndingForFailure(
        {.cause = "the store lost track of the job before its workers had started"}));
    return false;
  }
  if (finished) return false;

  JoinOptions join = join_;
  join.rank = membership_.node_rank;
  join.timeout = kWatchTime;
  join.restore = {membership_.attempt, membership_.run_id, membership_.restart_count, {}};
  for (const NodeInfo& info : bootstrap->node_infos) {
    join.restore->nodes.push_back({info.host(), static_cast<int>(info.workers())});
  }
  ClientOptions options = {.address = client()->address(),
                           .job = client()->job(),
                           .timeout = kWatchTime,
                           .on_progress = [](const std::string&) {},
                           .token = client()->TokenFor(client()->job()).value_or(""),
                           .command = std::vector<std::string>()};
  while (SleepUnlessStopping(absl::ZeroDuration())) {
    absl::StatusOr<Client> made = Client::Create(WithCredentials(options, credentials_));
    if (!made.ok()) return false;
    const auto fresh = std::make_shared<Client>(*std::move(made));
    lock.lock();
    if (stopping_) return false;
    const std::shared_ptr<Client> old = std::exchange(client_, fresh);
    lock.unlock();
    const absl::Status status = fresh->Join(join).status();
    if (status.ok()) {
      PrintInfo("the store had lost track of this node, which has taken its place back");
      lock.lock();
      joined_ = true;
      exits_reported_ = 0;
      WakeTaskThread();
      return true;
    }
    if (absl::IsAborted(status)) {
      lock.lock();
      ending_confirmed_ = true;
      lock.unlock();
      hooks_.on_ending({Ending::Outcome::kResized, Error(status).headline()}, true);
      return false;
    }
    // A token that the previous hosted store issued is not valid at this one, so try once more with
    // the user's own token.
    if (absl::IsPermissionDenied(status) && !std::exchange(options.token, "").empty()) continue;
    if (!discovery::StoreWentAway(status)) {
      if (!absl::IsCancelled(status)) {
        PrintWarning(Error(status).Note("the workers carry on without the store").Text());
      }
      return false;
    }
    SleepUnlessStopping(kRetryPause);
  }
  return false;
}

// -------------------------------------------------------------------------------------------------
// Periodic tasks

void StoreLink::RunPeriodicTasks() {
  while (true) {
    Lock lock(mutex_);
    changed_.wait_for(lock, absl::ToChronoNanoseconds(kTaskInterval),
                      [this] { return stopping_ || tasks_due_; });
    if (stopping_) return;
    tasks_due_ = false;
    if (ending_confirmed_) continue;
    lock.unlock();
    TrackStoreContact();
    SendReports();
    ProbeSuspects();
  }
}

void StoreLink::TrackStoreContact() {
  absl::Status contact = client()->AwaitStore(absl::ZeroDuration());
  contact.Update(refusal_);
  Lock lock(mutex_);
  const bool joined = joined_;
  lock.unlock();
  if (contact.ok() && joined) {
    out_of_contact_since_.reset();
    if (!std::exchange(warned_, false)) return;
    PrintInfo("back in contact with the store");
    return hooks_.on_contact(true);
  }
  if (!out_of_contact_since_) out_of_contact_since_ = Now();
  if (warned_ || Now() - *out_of_contact_since_ < kOutageWarningDelay) return;
  warned_ = true;
  if (!contact.ok()) PrintWarning(Error(contact).headline() + "; the workers carry on");
  hooks_.on_contact(false);
}

void StoreLink::SendReports() {
  Lock lock(mutex_);
  if (bootstrap_ == nullptr) return;
  const Bootstrap& bootstrap = *bootstrap_;
  while ((!out_of_contact_since_ || !refusal_.ok()) && exits_reported_ < exited_ranks_.size()) {
    const size_t index = exits_reported_;
    const int rank = exited_ranks_[index];
    lock.unlock();
    const absl::Status reported = client()->ReportExit(rank, kStoreCallTimeout);
    refusal_ = absl::IsResourceExhausted(reported) ? reported : absl::OkStatus();
    lock.lock();
    if (!reported.ok()) break;
    if (exits_reported_ == index) ++exits_reported_;
  }
  const std::optional<absl::Status> notice = std::exchange(notice_, std::nullopt);
  const std::vector<int> own_pids = std::exchange(unsent_pids_, {});
  std::map<int, std::vector<uint32_t>> pids;
  if (pids_by_node_.size() == bootstrap.node_infos.size()) pids.swap(pids_by_node_);
  lock.unlock();

  if (notice && !out_of_contact_since_)
    client()->SetNotice(*notice, kStoreCallTimeout).IgnoreError();
  if (!own_pids.empty()) {
    PeerMessage message;
    message.set_from_node(static_cast<uint32_t>(membership_.node_rank));
    message.mutable_worker_pids()->Assign(own_pids.begin(), own_pids.end());
    CallPeer(AddressOf(0), message);
  }
  if (pids.empty() || bootstrap.worker_store == nullptr) return;
  std::vector<v1::Process> workers;
  for (const auto& [node, node_pids] : pids) {
    const NodeInfo& info = bootstrap.node_infos[static_cast<size_t>(node)];
    v1::Process process;
    process.set_host(info.host());
    *process.mutable_addresses() = info.addresses();
    if (info.network() == bootstrap.node_infos[0].network())
      process.add_addresses(Ip::Loopback().ToString());
    for (const uint32_t pid : node_pids) workers.emplace_back(process).set_pid(pid);
  }
  bootstrap.worker_store->ExpectWorkers(std::move(workers));
}

void StoreLink::ProbeSuspects() {
  Lock lock(mutex_);
  if (proposed_) return;
  if (bootstrap_ == nullptr) {
    if (state_.lost.empty()) return;
    const std::string cause = state_.lost.front().text;
    lock.unlock();
    return Propose(EndingForDepartedNode(cause));
  }
  std::set<int> lost_ranks;
  for (const RankReport& report : state_.lost)
    lost_ranks.insert(report.ranks.begin(), report.ranks.end());
  std::vector<int> suspects;
  int first_rank = 0;
  for (int node = 0; const NodeInfo& info : bootstrap_->node_infos) {
    if (lost_ranks.contains(first_rank) && !warned_) suspects.push_back(node);
    first_rank += static_cast<int>(info.workers());
    ++node;
  }
  // An unreachable store cannot say who has failed, so each node probes the next unfinished one.
  for (int step = 1; out_of_contact_since_ && suspects.empty() && step < membership_.node_count;
       ++step) {
    const int next = (membership_.node_rank + step) % membership_.node_count;
    if (!finished_nodes_.contains(next)) suspects.push_back(next);
  }
  lock.unlock();

  for (const int node : suspects) {
    if (node == membership_.node_rank) continue;
    PeerAnswer answer = CallPeer(AddressOf(node), {});
    if (answer == PeerAnswer::kNoAnswer) answer = CallPeer(AddressOf(node), {});
    lock.lock();
    const bool finished = finished_nodes_.contains(node);
    lock.unlock();
    // No answer counts as a failure only if the store is reachable. Otherwise this node may be the
    // one that is cut off.
    const bool store_reachable =
        !out_of_contact_since_ && client()->AwaitStore(absl::ZeroDuration()).ok();
    if (finished) continue;
    if (answer == PeerAnswer::kGone)
      return Propose(EndingForDepartedNode(DescribeNode(node) + " was killed or crashed"));
    if (answer == PeerAnswer::kNoAnswer && store_reachable) {
      return Propose(
          EndingForDepartedNode(DescribeNode(node) + " answers neither the store nor its peers"));
    }
    if (store_reachable && lost_but_reachable_.insert(node).second) {
      PrintWarning(absl::StrCat("the store has lost ", DescribeNode(node),
                                ", but it answers; the workers carry on"));
    }
  }
}

// -------------------------------------------------------------------------------------------------
// Direct calls between launchers

void StoreLink::OnPeerMessage(const PeerMessage& message) {
  if (message.has_ending()) {
    v1::AttemptState state;
    *state.mutable_ending() = message.ending();
    return hooks_.on_ending(FromProto(state).ending.value_or(Ending()), false);
  }
  if (message.from_node() >= static_cast<uint32_t>(membership_.node_count)) return;
  const auto node = static_cast<int>(message.from_node());
  const Lock lock(mutex_);
  if (message.finished()) finished_nodes_.insert(node);
  if (message.worker_pids().empty()) return;
  pids_by_node_[node].assign(message.worker_pids().begin(), message.worker_pids().end());
  WakeTaskThread();
}

void StoreLink::Propose(const Ending& ending) {
  Lock lock(mutex_);
  const bool bootstrapping = bootstrap_ == nullptr;
  if (std::exchange(proposed_, true)) return;
  lock.unlock();
  // During the bootstrap the Agent is blocked in a collective, which fails only if the store ends
  // the attempt.
  if (bootstrapping) client()->EndAttempt(ending, kStoreCallTimeout).IgnoreError();
  hooks_.on_ending(ending, false);
}

std::string StoreLink::PeerToken(const std::string& peer_secret) const {
  return absl::StrCat(membership_.run_id, " ", membership_.attempt, " ", peer_secret, "\n");
}

PeerAddress StoreLink::AddressOf(int node) const {
  const Lock lock(mutex_);
  const NodeInfo& info = bootstrap_->node_infos[static_cast<size_t>(node)];
  PeerAddress peer = {{info.addresses().begin(), info.addresses().end()},
                      static_cast<uint16_t>(info.peer_port()),
                      PeerToken(info.peer_secret())};
  if (info.network() ==
      bootstrap_->node_infos[static_cast<size_t>(membership_.node_rank)].network()) {
    peer.addresses = {Ip::Loopback().ToString()};
  } else if (info.network() == bootstrap_->node_infos[0].network()) {
    peer.addresses = {bootstrap_->master_address};
  }
  return peer;
}

std::vector<PeerAddress> StoreLink::AddressesOfOthers() const {
  Lock lock(mutex_);
  if (bootstrap_ == nullptr) return {};
  lock.unlock();
  std::vector<PeerAddress> peers;
  for (int node = 0; node < membership_.node_count; ++node) {
    if (node != membership_.node_rank) peers.push_back(AddressOf(node));
  }
  return peers;
}

std::string StoreLink::DescribeNode(int node) const {
  const Lock lock(mutex_);
  return absl::StrCat("the launcher of node ", node, " (",
                      Printable(bootstrap_->node_infos[static_cast<size_t>(node)].host()), ")");
}

}  // namespace muster::launcher
