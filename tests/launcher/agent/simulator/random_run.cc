#include "tests/launcher/agent/simulator/random_run.h"

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "proto/operations.h"
#include "tests/launcher/agent/simulator/cluster.h"
#include "tests/launcher/agent/simulator/healing_runs.h"

namespace muster::sim {
namespace {

using absl::Milliseconds;
using absl::Seconds;
using launcher::StoreKind;

constexpr absl::Duration kLease = kSilenceLimitMin;
// The time that recovery may take after a kill, or beyond the silence limit.
constexpr absl::Duration kRecoveryTime = Seconds(5);

// Each kind of run limits the faults, so that a rule which only holds then can be checked.
enum class Kind {
  kAnyFaults,
  kStoreTrouble,
  kOneNodesTrouble,
  kTwoJobs,
  kLateNodes,
  kDividedNodes,
  kHang,
  kBadHost,
  kFailingScript
};

Kind KindOf(uint64_t seed) {
  const uint64_t tenth = seed % 10;
  if (tenth == 0) return seed % 30 == 0 ? Kind::kHang : Kind::kStoreTrouble;
  if (tenth == 1) return seed % 40 == 1 ? Kind::kLateNodes : Kind::kTwoJobs;
  if (tenth == 7 && seed % 30 != 7) return seed % 30 == 17 ? Kind::kBadHost : Kind::kFailingScript;
  if (tenth >= 8) return Kind::kDividedNodes;
  return tenth < 4 ? Kind::kOneNodesTrouble : Kind::kAnyFaults;
}

ClusterOptions ChooseCluster(uint64_t seed, std::ostream* log, bool traces) {
  const uint64_t choice = seed / 10 % 8;
  ClusterOptions options = {.seed = seed,
                            .is_random = true,
                            .is_durable = choice < 2,
                            .silence_limit = kLease,
                            // They cost more than all the rest, so only some seeds check them.
                            .checks_store_invariants = seed % 7 == 0 || log != nullptr,
                            .log = log,
                            .traces = traces};
  if (KindOf(seed) == Kind::kAnyFaults && choice >= 6)
    options.store_kind = choice == 6 ? StoreKind::kHosted : StoreKind::kMovable;
  return options;
}

class RandomRun {
 public:
  RandomRun(uint64_t seed, Counts& counts, std::ostream* log, bool traces)
      : counts_(counts),
        cluster_(ChooseCluster(seed, log, traces), counts),
        world_(cluster_.world()) {
    command_.nodes_max = static_cast<uint32_t>(2 + world_.Random(3));
    command_.nodes_min = world_.OneIn(2)
                             ? command_.nodes_max
                             : static_cast<uint32_t>(1 + world_.Random(command_.nodes_max));
    command_.is_named = world_.OneIn(2);
    command_.max_restarts = static_cast<uint32_t>(world_.OneIn(4) ? world_.Random(2) : 20);
    command_.timeout = Seconds(12);
    command_.grace = Seconds(world_.OneIn(2) ? 2 : 8);
    command_.last_call = Seconds(1);
    command_.habits.is_watched = world_.OneIn(3);
    command_.watch.stall_warning = Seconds(2 + world_.Random(4));
    if (world_.OneIn(2)) command_.watch.hang_timeout = Seconds(1 + world_.Random(8));
    command_.restarts.delay_cap = Seconds(4);
  }

  uint64_t Run(Kind kind) {
    if (kind == Kind::kAnyFaults) RunWithAnyFaults();
    if (kind == Kind::kStoreTrouble) RunWithStoreTrouble();
    if (kind == Kind::kOneNodesTrouble) RunWithOneNodesTrouble();
    if (kind == Kind::kTwoJobs) RunTwoJobs();
    if (kind == Kind::kLateNodes) RunWithLateNodes();
    if (kind == Kind::kDividedNodes) RunWithDividedNodes();
    if (kind == Kind::kHang) RunWithHang();
    if (kind == Kind::kBadHost) RunWithBadHost(cluster_, command_);
    if (kind == Kind::kFailingScript) RunWithFailingScript(cluster_, command_);
    return world_.messages() * 1'000'003 + world_.bytes() + world_.Random(UINT64_MAX);
  }

 private:
  void RunWithAnyFaults() {
    if (world_.OneIn(12)) command_.nodes_min = command_.nodes_max = 1;
    if (world_.OneIn(4)) command_.check_interval = Seconds(1 + world_.Random(5));
    if (world_.OneIn(8)) command_.restarts.refill_after = Seconds(3);
    const absl::Duration length = world_.Between(Seconds(2), Seconds(20));
    command_.habits.run_time = [this, length, spread = Seconds(world_.OneIn(2) ? 6 : 0)] {
      return (faults_are_over_ ? Seconds(1) : length) +
             world_.Between({}, spread + Milliseconds(100));
    };
    const bool has_ranks = command_.nodes_min == command_.nodes_max && world_.OneIn(4);
    for (uint32_t i = 0, count = command_.nodes_max + static_cast<uint32_t>(world_.Random(3));
         i < count; ++i) {
      NodeOptions options = WithRandomHabits(command_);
      if (has_ranks && i < command_.nodes_max) options.node_rank = i;
      Start(NewHost(), options);
      cluster_.Run(world_.Between({}, Milliseconds(200)));
    }
    for (uint64_t faults = 1 + world_.Random(10); faults > 0 && !AllHaveExited(); --faults) {
      // Faults often come together, or just as an attempt is being set up.
      const uint64_t attempts = counts_["attempts"];
      const absl::Duration pause =
          world_.Between({}, world_.OneIn(3) ? Milliseconds(100) : Seconds(7));
      const bool aims_at_set_up = world_.OneIn(3);
      cluster_.RunUntil([&] { return aims_at_set_up && counts_["attempts"] != attempts; }, pause);
      cluster_.Run(world_.Between({}, Milliseconds(100)));
      InjectAnyFault();
    }
    cluster_.Run(world_.Between({}, Seconds(10)));
    AwaitTheEnd();
  }

  // Rule 2: whatever happens to the store, nodes that reach each other train to the end.
  void RunWithStoreTrouble() {
    StartWholeJob(static_cast<uint32_t>(world_.Random(command_.nodes_max + 1)));
    cluster_.rules().only_the_store_has_trouble = true;
    const std::vector<SimulatedNode*> members = NodesWithWorkers();
    for (uint64_t faults = 1 + world_.Random(4); faults > 0; --faults) {
      InjectStoreFault();
      cluster_.Run(world_.Between({}, Seconds(8)));
    }
    for (SimulatedNode* member : members) {
      FinishWorkers(*member);
      cluster_.Run(world_.Between({}, Seconds(2)));
    }
    cluster_.Run(Seconds(7));
    for (const SimulatedNode* member : members) {
      Require(member->exit_status() == absl::OkStatus(),
              "rule 2: a job whose nodes reached each other did not succeed without the store");
    }
    cluster_.rules().only_the_store_has_trouble = false;
    AwaitTheEnd();
  }

  // Whatever happens to the store, every node names a rank that hangs, and soon. Its workers are
  // left alone until --hang-timeout, and it says so when they go on.
  void RunWithHang() {
    command_.habits.is_watched = true;
    command_.max_restarts = 1;
    const bool has_timeout = world_.OneIn(2);
    command_.watch.hang_timeout = has_timeout ? Seconds(20) : absl::InfiniteDuration();
    StartWholeJob(0);
    cluster_.rules().only_the_store_has_trouble = true;
    const std::vector<SimulatedNode*> members = NodesWithWorkers();
    const auto all_say = [&members](const std::string& text) {
      return [&members, text] {
        return std::ranges::all_of(members, [&text](const SimulatedNode* node) {
          return absl::StrContains(node->last_word_on_progress(), text);
        });
      };
    };
    const bool has_store_fault = world_.OneIn(2);
    if (has_store_fault) InjectStoreFault();
    cluster_.Run(Seconds(world_.OneIn(2) || has_store_fault ? 10 : 0));
    SimulatedKeeper& victim = *members[world_.Random(members.size())]->keeper();
    Note("a worker hangs", victim.node());
    victim.Hang(true);
    const absl::Duration end = world_.now() + command_.watch.hang_timeout;
    const std::string name = absl::StrCat("rank ", victim.start().place.rank(), " (");
    Require(cluster_.RunUntil(all_say(name), command_.watch.stall_warning + Seconds(2)),
            "a rank hung, and some node did not name it in time");
    if (has_timeout) {
      cluster_.Run(end - Seconds(1) - world_.now());
      cluster_.rules().only_the_store_has_trouble = false;
      Require(cluster_.RunUntil([&] { return !victim.has_workers(); }, Seconds(3)),
              "--hang-timeout did not end the attempt");
    } else {
      cluster_.Run(world_.Between({}, Seconds(40)));
      victim.Hang(false);
      Require(cluster_.RunUntil(all_say("the job is making progress again"), Seconds(3)),
              "a stall ended, and some node did not say so");
      cluster_.rules().only_the_store_has_trouble = false;
    }
    AwaitTheEnd();
  }

  // Rule 6: while enough nodes remain, the others train again, and soon.
  void RunWithOneNodesTrouble() {
    command_.max_restarts = 20;
    StartWholeJob(command_.nodes_min == command_.nodes_max ? 1 : 0);
    std::set<const SimulatedNode*>& troubled = cluster_.rules().troubled_nodes.emplace();
    const std::vector<SimulatedNode*> members = NodesWithWorkers();
    SimulatedNode* victim = members[world_.Random(members.size())];
    const size_t attempts = cluster_.rules().whole_attempts();
    troubled.insert(victim);
    if (world_.OneIn(4)) {
      Note("a node finishes, and then has trouble", *victim);
      FinishWorkers(*victim);
      cluster_.Run(Seconds(1));
      InjectNodeFault(*victim);
      cluster_.Run(3 * kLease);
      Require(NodesWithWorkers().size() + 1 == members.size() &&
                  cluster_.rules().whole_attempts() == attempts,
              "rule 6: the job was disturbed by a node whose workers had succeeded");
    } else {
      if (world_.OneIn(3)) AwaitSetUp();
      const absl::Duration limit = InjectNodeFault(*victim);
      const auto trains_without_victim = [&] {
        const std::vector<SimulatedNode*> nodes = NodesWithWorkers();
        return cluster_.rules().whole_attempts() > attempts && !victim->has_workers() &&
               !nodes.empty() && std::all_of(nodes.begin(), nodes.end(), [&](const auto* node) {
                 return node->keeper()->start().attempt.node_count() == nodes.size();
               });
      };
      Require(cluster_.RunUntil(trains_without_victim, limit),
              "rule 6: the job did not train again within " + DescribeDuration(limit));
    }
    for (SimulatedNode* node : NodesWithWorkers()) FinishWorkers(*node);
    cluster_.Run(Seconds(1));
    AwaitTheEnd();
  }

  // Rules 4 and 5: unnamed jobs at one store stay apart.
  void RunTwoJobs() {
    command_.is_named = false;
    if (world_.OneIn(3)) command_.nodes_min = command_.nodes_max = 1;
    command_.habits.run_time = [this] { return world_.Between(Seconds(1), Seconds(3)); };
    if (command_.nodes_max == 1) cluster_.rules().troubled_nodes.emplace();
    const bool differ = command_.nodes_max > 1 || world_.OneIn(2);
    for (uint32_t i = 0; i < 2 * command_.nodes_max; ++i) {
      NodeOptions options = command_;
      if (differ && world_.OneIn(2)) options.arguments = "sweep";
      Start(NewHost(), options);
      cluster_.Run(world_.Between({}, world_.OneIn(3) ? Seconds(2) : Milliseconds(50)));
    }
    AwaitTheEnd();
  }

  // Rule 3: nodes of the same launch that come around the end do not run the job again.
  void RunWithLateNodes() {
    command_.launch_id = "launch";
    command_.nodes_min = 1;
    StartWholeJob(0);
    for (SimulatedNode* member : NodesWithWorkers()) {
      world_.After(world_.Between({}, Seconds(1)), [member] { FinishWorkers(*member); });
      world_.After(world_.Between({}, Seconds(2)), [this] { Start(NewHost(), command_); });
    }
    world_.After(world_.Between({}, Seconds(2)), [this] { cluster_.store()->ResetConnections(); });
    cluster_.Run(Seconds(10));
    Require(cluster_.rules().whole_attempts() == 1,
            "rule 3: a node that came late ran the job again");
    AwaitTheEnd();
  }

  // Rules 1 and 3: the store sees one part of the nodes and then another, and loses its state in
  // between. Faults that are chosen singly seldom line up like this.
  void RunWithDividedNodes() {
    command_.max_restarts = 20;
    StartWholeJob(static_cast<uint32_t>(world_.Random(command_.nodes_max + 1)));
    for (uint64_t faults = 3 + world_.Random(5); faults > 0 && !AllHaveExited(); --faults) {
      const std::vector<SimulatedNode*> training = NodesWithWorkers();
      SimulatedNode& node =
          training.empty() ? RandomNode() : *training[world_.Random(training.size())];
      const uint64_t choice = world_.Random(8);
      if (choice < 2) {
        Note("a node loses its path to the store", node);
        CutRandomly(node.host(), cluster_.HostNamed("store"));
      } else if (choice < 4) {
        InjectNodeFault(node);
      } else if (choice == 4) {
        Note("a worker fails or finishes", node);
        if (node.keeper() != nullptr) node.keeper()->ExitWorker(world_.OneIn(2) ? 7 : 0);
      } else {
        ReplaceStore(training);
      }
      cluster_.Run(world_.Between({}, world_.OneIn(4) ? Milliseconds(200) : 2 * kLease));
    }
    AwaitTheEnd();
  }

  void ReplaceStore(const std::vector<SimulatedNode*>& training) {
    Note("the store restarts, and is reached by other nodes than before");
    cluster_.KillStore();
    if (world_.OneIn(3)) cluster_.Run(world_.Between({}, 2 * kLease));
    cluster_.Heal();
    for (SimulatedNode* node : training) {
      if (!world_.OneIn(5)) CutRandomly(node->host(), cluster_.HostNamed("store"));
    }
    cluster_.StartStore();
  }

  void StartWholeJob(uint32_t spares) {
    command_.timeout = Seconds(60);
    for (uint32_t i = 0; i < command_.nodes_max + spares; ++i) Start(NewHost(), command_);
    Require(
        cluster_.RunUntil([this] { return cluster_.rules().whole_attempts() == 1; }, Seconds(5)),
        "the job did not start");
    cluster_.Run(world_.Between(Seconds(2), Seconds(3)));
  }

  // Makes a worker fail, and returns at some point while the next attempt is being set up.
  void AwaitSetUp() {
    const uint64_t attempts = counts_["attempts"];
    NodesWithWorkers().front()->keeper()->ExitWorker(7);
    cluster_.RunUntil([&] { return counts_["attempts"] != attempts; }, Seconds(5));
    cluster_.Run(world_.Between({}, Milliseconds(150)));
  }

  // Rule 8: once the faults stop, every launcher comes to an end.
  void AwaitTheEnd() {
    cluster_.Log("fault", "the faults end");
    faults_are_over_ = true;
    cluster_.Heal();
    for (const SimulatedNode& node : cluster_.nodes()) node.host().failure_code = 0;
    if (cluster_.options().store_kind == StoreKind::kServed) cluster_.StartStore();
    const auto finish_endless_workers = [this] {
      for (SimulatedNode* node : NodesWithWorkers()) {
        if (!node->habits.run_time) FinishWorkers(*node);
      }
    };
    for (const absl::Duration end = world_.now() + Seconds(180); !AllHaveExited();) {
      Require(world_.now() < end, "rule 8: a launcher neither trained nor ended");
      finish_endless_workers();
      cluster_.Run(Seconds(1));
    }
  }

  // Returns how soon the other nodes must be training again.
  absl::Duration InjectNodeFault(SimulatedNode& node) {
    switch (world_.Random(6)) {
      case 0:
        Note("a launcher is killed", node);
        node.Kill(/*with_keeper=*/false);
        return kRecoveryTime;
      case 1:
        Note("a launcher and its keeper are killed", node);
        node.Kill(/*with_keeper=*/true);
        return kRecoveryTime;
      case 2:
        Note("a launcher gets SIGTERM", node);
        node.Signal(SIGTERM);
        return kRecoveryTime;
      case 3:
        Note("a host crashes", node);
        cluster_.CrashHost(node.host());
        break;
      case 4:
        Note("a host is cut off", node);
        node.host().isolated = true;
        break;
      default:
        Note("a launcher is paused", node);
        cluster_.Pause(node.process(), true);
    }
    return kLease + kRecoveryTime;
  }

  void InjectStoreFault() {
    StoreProcess* store = cluster_.store();
    if (store == nullptr) return;
    Host& host = *store->process().host;
    const bool is_served = cluster_.options().store_kind == StoreKind::kServed;
    switch (world_.Random(is_served ? 8 : 4)) {
      case 0:
        Note("some nodes lose their path to the store");
        for (SimulatedNode& node : cluster_.nodes()) {
          if (!world_.OneIn(3)) CutRandomly(node.host(), host);
        }
        return;
      case 1:
        Note("the nodes that train lose their path to the store");
        for (SimulatedNode* node : NodesWithWorkers()) CutRandomly(node->host(), host);
        return;
      case 2:
        Note("the store's connections are reset");
        return store->ResetConnections();
      case 3:
        Note("the store is slow");
        store->delay = world_.Between(Milliseconds(500), Seconds(3));
        return;
      case 4:
        Note("the store is paused");
        return cluster_.Pause(store->process(), true);
      case 5:
        Note("the store is killed");
        return cluster_.KillStore();
      default:
        Note(cluster_.options().is_durable ? "the store restarts" : "the store restarts empty");
        cluster_.KillStore();
        world_.After(world_.Between({}, Seconds(1)), [this] { cluster_.StartStore(); });
    }
  }

  void InjectAnyFault() {
    SimulatedNode& node = RandomNode();
    const uint64_t choice = world_.Random(29);
    if (choice > 25) {
      Steer(node);
    } else if (choice > 23) {
      Note("a host goes bad", node);
      node.host().failure_code = 7;
      node.host().fails_checks = world_.OneIn(2);
      if (node.keeper() != nullptr) node.keeper()->ExitWorker(7);
    } else if (choice < 5) {
      InjectNodeFault(node);
    } else if (choice < 10) {
      InjectStoreFault();
    } else if (choice == 10 && node.habits.is_watched && node.keeper() != nullptr) {
      Note("a worker hangs", node);
      node.keeper()->Hang(true);
    } else if (choice < 13) {
      Note("everything heals");
      cluster_.Heal();
    } else if (choice < 15) {
      Note("a worker fails", node);
      if (node.keeper() != nullptr) node.keeper()->ExitWorker(7, world_.OneIn(3));
    } else if (choice < 17) {
      SimulatedNode& other = RandomNode();
      Note("a node loses its path to another", node);
      CutRandomly(node.host(), other.host());
    } else if (choice < 20) {
      NodeOptions options = WithRandomHabits(command_);
      if (world_.OneIn(5)) options.arguments = "sweep";
      options.habits.cannot_start = world_.OneIn(10);
      options.is_unchecked = options.check_interval.has_value();
      const bool returns = !node.alive() && !node.host().down;
      Note(options.arguments == "sweep" ? "a node of a second job comes" : "a node comes");
      Start(returns ? node.host() : NewHost(), options);
    } else if (choice == 20) {
      Note("a host is paused", node);
      cluster_.PauseHost(node.host(), true);
    } else if (choice == 21) {
      Note("a node's links are reset", node);
      if (node.alive()) node.ResetLinks();
    } else if (choice == 22 || !world_.OneIn(4)) {
      Note("the cluster splits in two");
      SplitCluster();
    } else {
      Note("a firewall refuses calls to a node", node);
      node.host().refuses_calls = cluster_.rules().a_firewall_has_refused = true;
      if (node.alive()) node.ResetLinks();
      if (cluster_.store() != nullptr) cluster_.store()->ResetConnections();
    }
  }

  void Steer(const SimulatedNode& node) {
    v1::Request request;
    const uint64_t choice = world_.Random(6);
    if (choice == 0) request.mutable_stop();
    if (choice == 1) request.mutable_restart();
    if (choice == 2) request.mutable_logs()->set_follows(true);
    if (choice > 2) request.mutable_exclude()->add_hosts(node.host().name);
    if (choice > 2) request.mutable_exclude()->set_undo(choice == 3);
    SetTimeout(request, Seconds(15));
    Note("a user gives a command");
    cluster_.Log("desk", request.ShortDebugString());
    cluster_.Call(node.job(), request, [this, choice](const v1::Reply& reply) {
      cluster_.Log("desk", reply.has_error() ? reply.error().message() : "(the command succeeds)");
      if (choice == 0 && reply.written())
        cluster_.rules().OnStopped(*cluster_.store(), reply.history().run_id());
    });
  }

  void SplitCluster() {
    std::array<std::vector<Host*>, 2> sides;
    sides[0].push_back(&cluster_.HostNamed("store"));
    for (SimulatedNode& node : cluster_.nodes()) sides[world_.Random(2)].push_back(&node.host());
    for (const Host* a : sides[0]) {
      for (const Host* b : sides[1]) {
        world_.Cut(*a, *b);
        world_.Cut(*b, *a);
      }
    }
  }

  // Cuts the path in one direction or in both.
  void CutRandomly(const Host& a, const Host& b) {
    const uint64_t choice = world_.Random(4);
    if (choice != 0) world_.Cut(a, b);
    if (choice != 1) world_.Cut(b, a);
  }

  NodeOptions WithRandomHabits(NodeOptions options) {
    options.workers = static_cast<uint32_t>(1 + world_.Random(2));
    if (world_.OneIn(4)) options.habits.stop_time = world_.Between({}, Seconds(10));
    if (world_.OneIn(8)) options.habits.leftover_time = world_.Between({}, Seconds(5));
    return options;
  }

  void Start(Host& host, const NodeOptions& options) {
    cluster_.Log(host.name, absl::StrCat("(starts with --nnodes ", options.nodes_min, ":",
                                         options.nodes_max, " --max-restarts ",
                                         options.max_restarts, " ", options.arguments, ")"));
    cluster_.StartNode(host, options);
  }

  Host& NewHost() { return cluster_.HostNamed(absl::StrCat("n", cluster_.nodes().size())); }
  SimulatedNode& RandomNode() { return cluster_.nodes()[world_.Random(cluster_.nodes().size())]; }

  std::vector<SimulatedNode*> NodesWithWorkers() {
    std::vector<SimulatedNode*> nodes;
    for (SimulatedNode& node : cluster_.nodes()) {
      if (node.has_workers()) nodes.push_back(&node);
    }
    return nodes;
  }

  static void FinishWorkers(const SimulatedNode& node) {
    while (node.keeper()->ExitWorker(0)) {
    }
  }

  bool AllHaveExited() const {
    return std::none_of(
        cluster_.nodes().begin(), cluster_.nodes().end(),
        [](const SimulatedNode& node) { return node.alive() && !node.exit_status(); });
  }

  void Note(const std::string& fault) {
    ++counts_["fault: " + fault];
    cluster_.Log("fault", fault);
  }
  void Note(const std::string& fault, const SimulatedNode& node) {
    ++counts_["fault: " + fault];
    cluster_.Log("fault", absl::StrCat(fault, ": ", node.host().name));
  }

  Counts& counts_;
  Cluster cluster_;
  World& world_;
  NodeOptions command_;
  bool faults_are_over_ = false;
};

}  // namespace

uint64_t RunSeed(uint64_t seed, Counts& counts, std::ostream* log, bool traces) {
  return RandomRun(seed, counts, log, traces).Run(KindOf(seed));
}

}  // namespace muster::sim
