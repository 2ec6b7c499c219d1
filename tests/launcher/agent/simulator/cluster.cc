#include "tests/launcher/agent/simulator/cluster.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "proto/operations.h"

namespace muster::sim {
namespace {

using launcher::StoreKind;

// These follow discovery/rendezvous_file.cc.
constexpr absl::Duration kTouchInterval = absl::Seconds(1);
constexpr absl::Duration kAuthorityTime = absl::Seconds(4);
constexpr absl::Duration kStaleTime = absl::Seconds(5);
// The rates of clocks differ from the true one by up to 0.5%, as proto/lease.h allows.
constexpr int kDriftPartsPerMillionMax = 5000;

// This follows launcher/make_agent_config.cc.
launcher::AgentConfig MakeConfig(const Host& host, uint32_t pid, StoreKind store_kind,
                                 const NodeOptions& options) {
  launcher::AgentConfig config;
  const bool shares_default_job = !options.is_named && store_kind == StoreKind::kServed;
  config.job = options.is_named ? "llama" : "default";
  if (shares_default_job && options.nodes_max == 1)
    config.fallback_job = absl::StrCat("default/", pid);
  config.store_kind = store_kind;
  v1::JoinRequest& join = config.join;
  join.mutable_world()->set_unit(v1::World::NODES);
  join.mutable_world()->set_min(options.nodes_min);
  join.mutable_world()->set_max(options.nodes_max);
  join.mutable_world()->set_source("--nnodes");
  *join.mutable_world()->mutable_last_call() = ToProto(options.last_call);
  if (options.node_rank) join.set_position(*options.node_rank);
  join.set_rank_count(options.workers);
  join.set_supervises(true);
  *join.mutable_hold_place() = ToProto(options.grace + absl::Seconds(20));
  if (shares_default_job) {
    auto* settings =
        options.node_rank ? join.mutable_launcher()->mutable_stated() : join.mutable_agree();
    (*settings)["the script's arguments"] = options.arguments;
  }
  join.set_work(options.arguments);
  config.node.set_host(host.name);
  config.node.set_network("network of " + host.name);
  config.node.set_peer_port(pid);
  config.node.set_workers(options.workers);
  config.node.set_arguments_digest(options.arguments);
  config.secret = absl::StrCat("the secret of process ", pid);
  config.launch_id = options.launch_id;
  config.program = "train.py";
  config.max_restarts = options.max_restarts;
  config.timeout = options.timeout;
  config.grace = options.grace;
  config.watch = options.watch;
  config.restarts = options.restarts;
  config.check_interval = options.check_interval;
  config.is_unchecked = options.is_unchecked;
  return config;
}

}  // namespace

Cluster::Cluster(const ClusterOptions& options, Counts& counts)
    : options_(options), world_(options.seed, options.is_random), rules_(world_, counts) {
  HostNamed("store");
  if (options.store_kind == StoreKind::kServed) StartStore();
  CheckKeepalive();
}

Host& Cluster::HostNamed(const std::string& name) {
  const size_t number = hosts_.size();
  const auto [entry, is_new] = hosts_.try_emplace(
      name, Host{name, absl::StrCat("10.0.", number / 250, ".", number % 250 + 1)});
  if (is_new && options_.is_random) {
    // Most clocks are at one limit or the other, where mistakes show.
    const double drift = world_.OneIn(3) ? 0 : world_.OneIn(2) ? 1 : -1;
    entry->second.clock_rate = 1 + drift * kDriftPartsPerMillionMax / 1e6;
    entry->second.clock_offset = world_.Between(-absl::Hours(1), absl::Hours(1));
  }
  return entry->second;
}

SimulatedNode& Cluster::StartNode(Host& host, const NodeOptions& options) {
  const auto pid = static_cast<uint32_t>(nodes_.size() + 1);
  SimulatedNode& node = nodes_.emplace_back(
      *this, host, pid, MakeConfig(host, pid, options_.store_kind, options), options.habits);
  const bool has_the_address = &host == &nodes_.front().host();
  if (options_.store_kind == StoreKind::kHosted && has_the_address &&
      (store_ == nullptr || !store_->running())) {
    StartStoreIn(node.process());
  }
  return node;
}

void Cluster::StartStore() {
  if (store_ == nullptr || !store_->running())
    StartStoreIn(store_processes_.emplace_back(Process{&HostNamed("store")}));
}

void Cluster::StartStoreIn(Process& process) {
  StoreProcess& store = stores_.emplace_back(world_, process, options_.silence_limit,
                                             options_.is_durable ? &disk_ : nullptr,
                                             options_.checks_store_invariants);
  store_ = &store;
  store.on_placement = [this, &store](const v1::AttemptInfo& attempt) {
    rules_.OnPlacement(store, attempt);
  };
  store.on_log = [this](const core::Event& event) {
    if (event.type == core::Event::Type::kHostExcluded) ++exclusions_;
    if (options_.traces) Log("store", event.text);
  };
}

void Cluster::KillStore() {
  store_->Stop();
  store_->process().alive = false;
}

StoreProcess* Cluster::LocateStore(SimulatedNode& node) {
  if (options_.store_kind == StoreKind::kMovable && world_.now() >= file_is_stale_at_) {
    Log(node, "(starts a store)");
    StartStoreIn(node.process());
    TouchFile(*store_);
  }
  return store_;
}

void Cluster::TouchFile(StoreProcess& store) {
  if (&store != store_) return store.Stop();
  file_is_stale_at_ = world_.now() + kStaleTime;
  store.Apply(core::ConfirmAuthority{store.process().host->Clock(world_.now()) + kAuthorityTime});
  world_.After(kTouchInterval, store.process(), [this, &store] { TouchFile(store); });
}

void Cluster::OnProcessEnded(const Process& process, bool cleanly) {
  for (StoreProcess& store : stores_) {
    if (&store.process() != &process) continue;
    store.Stop();
    if (&store == store_ && cleanly) file_is_stale_at_ = world_.now();
  }
}

void Cluster::CheckKeepalive() {
  for (StoreProcess& store : stores_) store.CheckKeepalive();
  world_.After(options_.silence_limit / kClientPingsPerSilence, [this] { CheckKeepalive(); });
}

void Cluster::Pause(Process& process, bool paused) {
  process.paused = paused;
  world_.Wake(process);
}

void Cluster::PauseHost(Host& host, bool paused) {
  if (std::exchange(host.paused, paused) == paused || paused) return;
  for (SimulatedNode& node : nodes_) {
    if (&node.host() != &host) continue;
    if (node.keeper() != nullptr) world_.Wake(node.keeper()->process());
    world_.Wake(node.process());
  }
  world_.Retransmit();
}

void Cluster::CrashHost(Host& host) {
  host.down = true;
  for (SimulatedNode& node : nodes_) {
    if (&node.host() == &host) node.Kill(/*with_keeper=*/true);
  }
}

void Cluster::Heal() {
  world_.HealCuts();
  for (auto& [name, host] : hosts_) host.isolated = host.refuses_calls = false;
  for (auto& [name, host] : hosts_) PauseHost(host, false);
  for (SimulatedNode& node : nodes_) Pause(node.process(), false);
  for (StoreProcess& store : stores_) {
    store.delay = absl::ZeroDuration();
    Pause(store.process(), false);
  }
  world_.Retransmit();
}

void Cluster::Call(const std::string& job, const v1::Request& request,
                   std::function<void(const v1::Reply&)> on_reply) {
  constexpr uint32_t kFirstCommandPid = 2'000'000;
  Process& process = command_processes_.emplace_back(Process{&HostNamed("desk")});
  const size_t index = commands_.size();
  const absl::Time deadline = process.host->Clock(world_.now()) + TimeoutOf(request);
  const auto end = [this, index, &process] {
    commands_[index].Close(/*says_goodbye=*/true);
    process.alive = false;
  };
  commands_
      .emplace_back(
          world_, process, kFirstCommandPid + static_cast<uint32_t>(index),
          StoreClient::Hooks{
              [this] { return store_; },
              [=, this](bool, StoreProcess&) { commands_[index].Post(1, request, deadline); },
              [](const absl::Status&) {},
              [end, on_reply = std::move(on_reply)](uint64_t, const v1::Reply& reply) {
                on_reply(reply);
                end();
              }})
      .Open(job);
  world_.After(TimeoutOf(request) + absl::Seconds(5), process, end);
}

void Cluster::Run(absl::Duration time) {
  for (const absl::Duration until = world_.now() + time; world_.Step(until);) {
  }
}

bool Cluster::RunUntil(const std::function<bool()>& condition, absl::Duration time) {
  for (const absl::Duration until = world_.now() + time; !condition();) {
    if (!world_.Step(until)) return false;
  }
  return true;
}

void Cluster::Log(const std::string& who, const std::string& text) {
  if (options_.log == nullptr) return;
  const std::string head =
      absl::StrFormat("%*.*f %s: ", options_.traces ? 9 : 7, options_.traces ? 4 : 1,
                      absl::ToDoubleSeconds(world_.now()), who);
  *options_.log << head << absl::StrReplaceAll(text, {{"\n", "\n" + std::string(head.size(), ' ')}})
                << "\n";
}

void Cluster::Trace(const SimulatedNode& node, const launcher::Action& action) {
  if (!options_.traces) return;
  if (const auto* call = std::get_if<launcher::CallStore>(&action)) {
    Log(node, "  to the store: " + call->request.ShortDebugString());
  } else if (const auto* send = std::get_if<launcher::SendToPeer>(&action)) {
    Log(node, "  to a peer: " + send->message.ShortDebugString());
  } else if (const auto* dial = std::get_if<launcher::DialPeer>(&action)) {
    Log(node, "  calls " + NodeAt(dial->port)->host().name);
  }
}

}  // namespace muster::sim
