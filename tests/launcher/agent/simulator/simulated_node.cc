#include "tests/launcher/agent/simulator/simulated_node.h"

#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "tests/launcher/agent/simulator/cluster.h"

namespace muster::sim {
namespace {

constexpr uint16_t kMasterPort = 29500;
// TCP tries again each second, and the search for the leader takes five at most.
constexpr int kSearchTries = 5;
constexpr absl::Duration kCheckTime = absl::Seconds(3);

}  // namespace

SimulatedNode::SimulatedNode(Cluster& cluster, Host& host, uint32_t pid,
                             launcher::AgentConfig config, WorkerHabits worker_habits)
    : habits(std::move(worker_habits)),
      cluster_(cluster),
      world_(cluster.world()),
      pid_(pid),
      config_(std::move(config)),
      job_(config_.job),
      process_{&host},
      agent_(config_, host.Clock(world_.now())),
      client_(
          world_, process_, pid,
          {[this] { return cluster_.LocateStore(*this); },
           [this](bool is_new_session, StoreProcess& store) {
             if (is_new_session) cluster_.rules().OnNewSession(*this);
             const std::string& address = process_.host->address;
             Deliver(launcher::StoreConnected{is_new_session,
                                              &store.process() == &process_,
                                              {address},
                                              store.process().host == process_.host ? "" : address,
                                              "store:29400"});
           },
           [this](const absl::Status& reason) { Deliver(launcher::StoreDisconnected{reason}); },
           [this](uint64_t id, const v1::Reply& reply) {
             cluster_.rules().OnStoreReply(*this, reply);
             Deliver(launcher::StoreReplied{id, reply});
           }}) {
  client_.Open(job_);
  Post(launcher::Tick{});
}

void SimulatedNode::Post(launcher::Event event, absl::Duration delay) {
  world_.After(delay, process_, [this, event = std::move(event)] { Deliver(event); });
}

void SimulatedNode::Deliver(const launcher::Event& event) {
  for (launcher::Action& action : agent_.Step(event, host().Clock(world_.now()))) {
    cluster_.Trace(*this, action);
    std::visit([this](auto& specific) { Perform(specific); }, action);
  }
  SetTimer();
}

void SimulatedNode::SetTimer() {
  if (agent_.next_tick() >= tick_at_) return;
  tick_at_ = agent_.next_tick();
  world_.After(host().Elapsed(tick_at_) - world_.now(), process_, [this, at = tick_at_] {
    if (at != tick_at_) return;
    tick_at_ = absl::InfiniteFuture();
    agent_.next_tick() <= host().Clock(world_.now()) ? Deliver(launcher::Tick{}) : SetTimer();
  });
}

void SimulatedNode::Signal(int number) {
  world_.After({}, process_, [this, number] {
    const bool stops = number != SIGUSR1;
    client_.stopping = client_.stopping || stops;
    Deliver(launcher::SignalReceived{number, stops});
    if (stops && exit_status_) EndProcess();
  });
}

void SimulatedNode::Perform(const launcher::Print& print) {
  using Kind = launcher::Print::Kind;
  cluster_.rules().OnPrinted(*this);
  if (print.text.find(" progress ") != std::string::npos) last_word_on_progress_ = print.text;
  // The store repeats why a launcher waits from time to time. The log shows each reason once.
  const std::string reason = print.text.substr(print.text.find(": ") + 1);
  if (std::exchange(last_printed_, reason) == reason && print.kind == Kind::kWaiting) return;
  const char* label = print.kind == Kind::kInfo      ? "muster: "
                      : print.kind == Kind::kWaiting ? "waiting: "
                                                     : "warning: ";
  cluster_.Log(*this, label + print.text);
}

void SimulatedNode::Perform(launcher::CallStore& call) {
  client_.Post(call.id, std::move(call.request), call.deadline);
}

void SimulatedNode::Perform(const launcher::SwitchJob& change) { client_.Open(job_ = change.job); }

void SimulatedNode::Perform(const launcher::OpenWorkerStore& open) {
  worker_store_ = absl::StrCat("workers' store ", pid_, ".", open.id);
  Post(launcher::WorkerStoreOpened{open.id, absl::OkStatus(), kMasterPort, worker_store_});
}

void SimulatedNode::Perform(const launcher::AdmitWorkers& /*admit*/) {
  Require(!worker_store_.empty(), "workers were admitted to a store that is not open");
}

void SimulatedNode::Perform(const launcher::FindLeader& search) { TryToFind(search, kSearchTries); }

void SimulatedNode::TryToFind(const launcher::FindLeader& search, int tries_left) {
  world_.After(2 * world_.Latency(), process_, [this, search, tries_left] {
    SimulatedNode& leader = *cluster_.NodeAt(search.leader.peer_port());
    // A launcher that is paused leaves its port open, but its workers' store does not answer.
    const bool answers = world_.Connects(host(), leader.host()) &&
                         !(search.needs_worker_store && leader.process_.paused);
    const bool is_open =
        !leader.host().refuses_calls &&
        (search.needs_worker_store
             ? leader.alive() && leader.worker_store_ == search.leader.store_identity()
             : leader.holds_port());
    if (answers && is_open) return Deliver(launcher::LeaderFound{search.id, leader.host().address});
    if (!answers && tries_left > 0)
      return world_.After(absl::Seconds(1), [=, this] { TryToFind(search, tries_left - 1); });
    const absl::Status error =
        Failure(absl::StrCat(host().name, " cannot reach rank 0's host, ", leader.host().name))
            .Note(absl::StrCat(leader.host().address, ": ",
                               answers ? "connection refused" : "connection timed out"))
            .Hint("allow all TCP between the nodes");
    Deliver(launcher::LeaderFound{search.id, error});
  });
}

bool SimulatedNode::holds_port() const {
  return (process_.alive && !exit_status_) || (keeper() != nullptr && keeper()->holds_port());
}

void SimulatedNode::Perform(const launcher::DialPeer& dial) {
  cluster_.CountDial(*this);
  links_[dial.link] = {};
  world_.After(2 * world_.Latency(), process_, [this, dial] { TryToConnect(dial); });
}

void SimulatedNode::TryToConnect(const launcher::DialPeer& dial) {
  if (!links_.contains(dial.link)) return;
  SimulatedNode& peer = *cluster_.NodeAt(dial.port);
  Require(dial.address == (&peer.host() == &host() ? "127.0.0.1" : peer.host().address) ||
              dial.address == peer.host().address,
          "a launcher was called at another's address");
  if (!world_.Connects(host(), peer.host()))
    return world_.After(absl::Seconds(1), process_, [this, dial] { TryToConnect(dial); });
  if (!peer.holds_port() || peer.host().refuses_calls) {
    links_.erase(dial.link);
    return Deliver(launcher::PeerClosed{dial.link, /*refused=*/true});
  }
  const auto out = std::make_shared<Pipe>(Pipe{&host(), &peer.process_});
  const auto in = std::make_shared<Pipe>(Pipe{&peer.host(), &process_});
  const uint64_t accepted = ++peer.last_accepted_;
  links_[dial.link] = {&peer, out, in, accepted};
  peer.links_[accepted] = {this, in, out, dial.link};
  // Only the keeper holds the port, so the connection lasts until that exits.
  if (!peer.process_.alive) peer.Perform(launcher::ClosePeer{accepted});
  Deliver(launcher::PeerConnected{dial.link});
}

void SimulatedNode::Perform(launcher::SendToPeer& send) {
  const auto found = links_.find(send.link);
  if (found == links_.end()) return;
  const Link& link = found->second;
  Require(link.out != nullptr, "a message was sent on a link that is not open");
  if (send.message.has_stall())
    cluster_.rules().OnBlame(*this, send.message.stall().kind(), send.message.stall().culprits());
  if (const v1::Ending& ending = send.message.ending().ending(); ending.hung())
    cluster_.rules().OnBlame(*this, ending.diagnosis(), ending.culprits());
  const size_t bytes = send.message.ByteSizeLong();
  world_.Send(link.out, bytes,
              [peer = link.peer, event = launcher::Event(launcher::PeerReceived{
                                     link.peers_link, host().address, std::move(send.message)})] {
                peer->Deliver(event);
              });
}

void SimulatedNode::Perform(const launcher::ClosePeer& close) {
  const auto entry = links_.extract(close.link);
  if (!entry || entry.mapped().peer == nullptr) return;
  const Link& link = entry.mapped();
  link.in->closed = true;
  world_.Send(link.out, 0, [peer = link.peer, id = link.peers_link] {
    peer->links_.erase(id);
    peer->Deliver(launcher::PeerClosed{id});
  });
}

void SimulatedNode::ResetLinks() {
  for (const auto& [id, link] : std::map(links_)) {
    Perform(launcher::ClosePeer{id});
    Post(launcher::PeerClosed{id});
  }
}

void SimulatedNode::Perform(const launcher::StartWorkers& start) {
  Require(keeper() == nullptr || !keeper()->holds_port(),
          "rule 1: a node started workers while processes of its last attempt ran");
  Require(check_ == 0, "a node started workers while it was being checked");
  keepers_.push_back(std::make_unique<SimulatedKeeper>(cluster_, *this, start));
}

void SimulatedNode::Perform(const launcher::ExtendLease& extend) {
  keeper()->Command([extend](SimulatedKeeper& keeper) { keeper.ExtendLease(extend.lease_end); });
}

void SimulatedNode::Perform(const launcher::SignalWorkers& signal) {
  if (signal.stops) return keeper()->Command(&SimulatedKeeper::Stop);
  cluster_.Log(*this, absl::StrCat("(workers get signal ", signal.number, ")"));
}

void SimulatedNode::Perform(const launcher::KillWorkers& /*kill*/) {
  keeper()->Command(&SimulatedKeeper::KillAll);
}

void SimulatedNode::Perform(const launcher::TerminateLeftovers& /*terminate*/) {
  keeper()->Command(&SimulatedKeeper::TerminateLeftovers);
}

void SimulatedNode::Perform(const launcher::ReleaseLeftovers& /*release*/) {
  Require(keeper()->finished(), "processes were released although their workers had not succeeded");
  keeper()->Die();
}

void SimulatedNode::Perform(const launcher::CheckNode& check) {
  Require(!has_workers(), "a node was checked while its workers ran");
  world_.After(kCheckTime, process_, [this, id = check_ = check.id] {
    if (check_ != id) return;
    check_ = 0;
    cluster_.Log(*this, host().fails_checks ? "(fails a check)" : "(passes a check)");
    Deliver(launcher::NodeChecked{id, host().fails_checks
                                          ? std::optional<std::string>("GPU 0 computes wrong sums")
                                          : std::nullopt});
  });
}

void SimulatedNode::Perform(const launcher::ReadOutput& read) {
  v1::LogsAnswer answer;
  answer.set_id(read.question.id());
  answer.mutable_output()->set_data("the output that " + host().name + " has kept");
  Post(launcher::OutputRead{answer});
}

void SimulatedNode::Perform(const launcher::Exit& exit) {
  Require(!has_workers(), "a launcher exited while its workers ran");
  exit_status_ = exit.status;
  if (!exit.status.ok()) cluster_.Log(*this, absl::StrCat("error: ", exit.status.message()));
  cluster_.Log(*this, absl::StrCat("(exits ", ExitCode(exit.status), ")"));
  cluster_.rules().OnExit(*this, exit.status);
  CloseAll(/*says_goodbye=*/true);
  // A store's host gives the other nodes a moment to hear the result.
  const bool is_host = cluster_.store() != nullptr && &cluster_.store()->process() == &process_;
  if (!exit.keep_hosting)
    world_.After(is_host ? absl::Milliseconds(200) : absl::ZeroDuration(), process_,
                 [this] { EndProcess(); });
}

void SimulatedNode::CloseAll(bool says_goodbye) {
  while (!links_.empty()) Perform(launcher::ClosePeer{links_.begin()->first});
  client_.Close(says_goodbye);
  worker_store_.clear();
}

void SimulatedNode::EndProcess() {
  process_.alive = false;
  cluster_.OnProcessEnded(process_, /*cleanly=*/exit_status_.has_value());
}

void SimulatedNode::Kill(bool with_keeper) {
  if (!process_.alive) return;
  CloseAll(/*says_goodbye=*/false);
  EndProcess();
  if (keeper() == nullptr) return;
  with_keeper ? keeper()->Die() : keeper()->Command(&SimulatedKeeper::OnLauncherDied);
}

}  // namespace muster::sim
