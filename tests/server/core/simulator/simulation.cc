#include "tests/server/core/simulator/simulation.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "proto/messages.h"
#include "proto/operations.h"
#include "tests/server/core/simulator/simulated_client.h"
#include "tests/server/core/simulator/simulated_store.h"

namespace muster::sim {
namespace {

constexpr int kFaultySteps = 2500;
constexpr absl::Duration kRecoveryTimeMax = absl::Minutes(5);

class Simulation {
 public:
  Simulation(uint64_t seed, Counts& counts, bool trace)
      : random_(seed),
        counts_(counts),
        trace_(trace),
        clients_(2 + RandomBelow(3)),
        oracle_(static_cast<uint32_t>(clients_.size())),
        server_(seed, [this](const core::Effect& effect) { Perform(effect); }) {
    join_.mutable_world()->set_min(static_cast<uint32_t>(clients_.size()));
    *join_.mutable_timeout() = ToProto(absl::Seconds(30));
    if (RandomBelow(2) == 0) {
      join_.mutable_world()->set_unit(v1::World::NODES);
      join_.set_supervises(true);
      *join_.mutable_hold_place() = ToProto(absl::Seconds(RandomBelow(4)));
    }
    for (size_t i = 0; i < clients_.size(); ++i) Replace(i);
  }

  size_t Run() {
    // Each seed leaves some faults out and has its own rate of faults, so that the runs differ
    // widely.
    const uint64_t steps_per_fault = 8 + RandomBelow(120);
    const uint64_t allowed = random_() | random_();
    for (int step = 0; step < kFaultySteps; ++step) {
      Step(/*without_faults=*/false);
      const uint64_t fault = RandomBelow(kFaults);
      if (RandomBelow(steps_per_fault) == 0 && (allowed >> fault & 1) != 0) Inject(fault);
      if (RandomBelow(200) == 0) server_.CompareWithDisk();
    }
    Note("calm");
    server_.FreeDisk();
    for (const absl::Time end = server_.now() + kRecoveryTimeMax;
         !std::all_of(clients_.begin(), clients_.end(), std::mem_fn(&SimulatedClient::finished));) {
      Require(server_.now() < end, "the job makes no progress, although all is well again");
      Step(/*without_faults=*/true);
    }
    CheckNothingIsLeft();
    return digest_;
  }

 private:
  static constexpr uint64_t kFaults = 12;

  uint64_t RandomBelow(uint64_t bound) { return random_() % bound; }
  // Returns a duration around `typical`, and now and then hundreds of times that.
  absl::Duration RandomDuration(absl::Duration typical) {
    return typical * static_cast<double>(RandomBelow(2000)) / 1000 *
           (RandomBelow(40) == 0 ? 200 : 1);
  }
  void Note(const std::string& what) {
    ++counts_[what];
    Trace("-- " + what);
  }
  void Trace(const std::string& text) const {
    if (trace_) std::cout << server_.now() - absl::UnixEpoch() << " " << text << "\n";
  }

  void Replace(size_t index) {
    if (clients_[index] != nullptr) clients_[index]->HangUp();
    v1::JoinRequest join = join_;
    if (asks_for_ranks_) join.set_position(static_cast<uint32_t>(index));
    clients_[index] = std::make_unique<SimulatedClient>(oracle_, random_, ++last_pid_, join);
  }

  void Step(bool without_faults) {
    const size_t index = RandomBelow(clients_.size());
    SimulatedClient& client = *clients_[index];
    const uint64_t choice = RandomBelow(20);
    if (choice < 7) return DeliverToStore();
    if (choice < 9) return server_.AdvanceCommit();
    if (choice < 10) return server_.Run(absl::Milliseconds(RandomBelow(without_faults ? 100 : 40)));
    if (client.forgotten()) return Replace(index);
    if (choice < 13) return client.Act(without_faults);
    Connection* const connection = client.connection();
    if (connection == nullptr) {
      if (client.finished()) return;
      client.Dial(connections_[next_link_] = std::make_shared<Connection>(Connection{next_link_}));
      ++next_link_;
    } else if (!without_faults && server_.now() < connection->stalled_until) {
      return;
    } else if (!connection->to_client.empty()) {
      const v1::Reply reply = std::move(connection->to_client.front());
      connection->to_client.pop_front();
      client.OnReceive(reply);
    } else if (connection->store_gone) {
      client.HangUp();
    }
    if (without_faults) {
      for (const auto& [link, each] : connections_) each->stalled_until = absl::InfinitePast();
    }
  }

  void DeliverToStore() {
    if (connections_.empty()) return;
    const std::shared_ptr<Connection> connection =
        std::next(connections_.begin(), static_cast<int>(RandomBelow(connections_.size())))->second;
    if (server_.now() < connection->stalled_until) return;
    if (!std::exchange(connection->opened, true)) {
      server_.Apply(core::Opened{connection->link, Ip::Loopback(), false});
    } else if (!connection->to_store.empty()) {
      v1::Request request = std::move(connection->to_store.front());
      connection->to_store.pop_front();
      if (trace_) Trace(absl::StrCat(connection->link, " -> ", request.ShortDebugString()));
      server_.Apply(core::Received{connection->link, std::move(request)});
    } else if (connection->client_gone) {
      Trace(absl::StrCat(connection->link, " closes"));
      connections_.erase(connection->link);
      server_.Apply(core::Closed{connection->link});
    }
  }

  void Inject(uint64_t fault) {
    const size_t index = RandomBelow(clients_.size());
    SimulatedClient& client = *clients_[index];
    Connection* const connection = client.connection();
    if (fault < 3 && connection != nullptr) {
      // What was sent may still arrive, long after the client has opened another.
      Note("fault: a connection is cut");
      connection->to_store.resize(RandomBelow(connection->to_store.size() + 1));
      connection->stalled_until = server_.now() + RandomDuration(absl::Milliseconds(150));
      client.HangUp();
    } else if (fault == 3 && connection != nullptr) {
      Note("fault: a connection stalls");
      connection->stalled_until = server_.now() + RandomDuration(absl::Milliseconds(200));
    } else if (fault == 4) {
      Note("fault: a request is repeated");
      client.RepeatRequest();
    } else if (fault == 5) {
      Note("fault: a collective is cancelled");
      client.CancelCollective();
    } else if (fault == 6 && RandomBelow(3) == 0) {
      Note("fault: a client is killed");
      Replace(index);
    } else if (fault == 7) {
      Note("fault: the clock jumps");
      server_.Pause(RandomDuration(absl::Seconds(4)));
    } else if (fault == 8 || fault == 9) {
      const bool disk_full = RandomBelow(8) == 0;
      Note(disk_full ? "fault: the disk fills" : "fault: the store crashes");
      server_.Restart(RandomDuration(absl::Seconds(1)), disk_full, /*saves_commit=*/fault == 9);
      for (const auto& [link, each] : std::exchange(connections_, {})) {
        each->to_client.resize(RandomBelow(each->to_client.size() + 1));
        each->store_gone = true;
      }
    } else if (fault == 10) {
      Note("fault: all connections are slow");
      server_.Run(RandomDuration(absl::Seconds(2)));
    } else {
      server_.FreeDisk();
    }
  }

  void Perform(const core::Effect& effect) {
    if (const auto* event = std::get_if<core::Event>(&effect)) {
      ++counts_["event: " + std::string(event->name())];
      Record("log: " + event->text);
    } else if (const auto* hang_up = std::get_if<core::HangUp>(&effect)) {
      Record(absl::StrCat(hang_up->link, " is hung up on"));
      if (const auto connection = connections_.extract(hang_up->link))
        connection.mapped()->store_gone = true;
    } else if (const auto* send = std::get_if<core::Send>(&effect)) {
      v1::Reply reply = *send->reply;
      reply.set_id(send->request_id);
      *reply.mutable_commit() = server_.store().saved_commit();
      ++counts_[reply.has_error() ? "reply: " + v1::Problem::Code_Name(reply.error().code())
                                  : "reply"];
      digest_ = digest_ * 31 + std::hash<std::string>()(reply.SerializeAsString()) + send->link;
      if (trace_) Trace(absl::StrCat(send->link, " <- ", reply.ShortDebugString()));
      if (const auto connection = connections_.find(send->link); connection != connections_.end()) {
        connection->second->to_client.push_back(std::move(reply));
      }
    }
  }

  void Record(const std::string& text) {
    digest_ = digest_ * 31 + std::hash<std::string>()(text);
    Trace(text);
  }

  v1::Reply CallOnce(const v1::Request& request) {
    const core::LinkId link = next_link_++;
    const auto connection = connections_[link] = std::make_shared<Connection>();
    server_.Apply(core::Opened{link, Ip::Loopback(), true});
    server_.Apply(core::Received{link, request});
    server_.Commit();
    server_.Apply(core::Closed{link});
    Require(connection->to_client.size() == 1, "a call did not get one reply");
    return connection->to_client.front();
  }

  void CheckNothingIsLeft() {
    while (!connections_.empty()) {
      for (const auto& [link, connection] : connections_)
        connection->stalled_until = absl::InfinitePast();
      DeliverToStore();
      server_.Commit();
    }
    server_.Run(kClientMemory + absl::Minutes(1));
    server_.Restart(absl::ZeroDuration(), /*disk_full=*/false);
    v1::Request request;
    request.mutable_get()->set_job(kJob);
    request.mutable_get()->add_keys("list");
    request.mutable_get()->add_keys("count");
    SetTimeout(request, absl::ZeroDuration());
    oracle_.EndRead(oracle_.BeginRead(), CallOnce(request));
    request.mutable_reset()->set_job(kJob);
    Require(!CallOnce(request).has_error(), "the job cannot be reset, although everyone has gone");
    server_.Run(absl::Minutes(1));
    const core::Store::Stats stats = server_.store().stats();
    Require(stats.jobs == 0 && stats.bytes == 0, "something is left in memory");
    // The two that stay are the store's id and its last commit.
    Require(server_.records() == 2, "something is left on disk");
  }

  std::mt19937_64 random_;
  Counts& counts_;
  const bool trace_;
  const bool asks_for_ranks_ = RandomBelow(2) == 0;
  std::vector<std::unique_ptr<SimulatedClient>> clients_;
  Oracle oracle_;
  // Those that the store's side has not closed.
  std::map<core::LinkId, std::shared_ptr<Connection>> connections_;
  size_t digest_ = 0;
  SimulatedStore server_;
  v1::JoinRequest join_;
  uint32_t last_pid_ = 0;
  core::LinkId next_link_ = 1;
};

}  // namespace

size_t Simulate(uint64_t seed, Counts& counts, bool trace) {
  return Simulation(seed, counts, trace).Run();
}

}  // namespace muster::sim
