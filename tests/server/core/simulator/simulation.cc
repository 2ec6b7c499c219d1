#include "tests/server/core/simulator/simulation.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "proto/messages.h"
#include "tests/server/core/simulator/simulated_client.h"
#include "tests/server/core/simulator/simulated_store.h"

namespace muster::sim {
namespace {

constexpr int kFaultySteps = 2500;
constexpr absl::Duration kCalmMax = absl::Minutes(5);

class Simulation {
 public:
  Simulation(uint64_t seed, Tally& tally, bool trace)
      : random_(seed),
        tally_(tally),
        trace_(trace),
        actors_(2 + Below(3)),
        oracle_(static_cast<uint32_t>(actors_.size())),
        machine_(seed, [this](const core::Effect& effect) { Perform(effect); }) {
    join_.mutable_world()->set_min(static_cast<uint32_t>(actors_.size()));
    *join_.mutable_timeout() = ToProto(absl::Seconds(30));
    if (Below(2) == 0) {
      join_.mutable_world()->set_unit(v1::World::NODES);
      join_.set_supervises(true);
      *join_.mutable_hold_place() = ToProto(absl::Seconds(Below(4)));
    }
    for (size_t i = 0; i < actors_.size(); ++i) Replace(i);
  }

  size_t Run() {
    // Each seed leaves some faults out and has its own rate, or every life would look alike.
    const uint64_t steps_per_fault = 8 + Below(120);
    const uint64_t allowed = random_() | random_();
    for (int step = 0; step < kFaultySteps; ++step) {
      Step(/*calm=*/false);
      const uint64_t fault = Below(kFaults);
      if (Below(steps_per_fault) == 0 && (allowed >> fault & 1) != 0) Inject(fault);
      if (Below(200) == 0) machine_.CompareWithDisk();
    }
    Note("calm");
    machine_.FreeDisk();
    for (const absl::Time end = machine_.now() + kCalmMax;
         !std::all_of(actors_.begin(), actors_.end(), std::mem_fn(&Actor::finished));) {
      Require(machine_.now() < end, "the job makes no progress, although all is well again");
      Step(/*calm=*/true);
    }
    CheckNothingIsLeft();
    return digest_;
  }

 private:
  static constexpr uint64_t kFaults = 12;

  uint64_t Below(uint64_t bound) { return random_() % bound; }
  // Around `typical`, and now and then hundreds of times that.
  absl::Duration Some(absl::Duration typical) {
    return typical * static_cast<double>(Below(2000)) / 1000 * (Below(40) == 0 ? 200 : 1);
  }
  void Note(const std::string& what) {
    ++tally_[what];
    Trace("-- " + what);
  }
  void Trace(const std::string& text) const {
    if (trace_) std::cout << machine_.now() - absl::UnixEpoch() << " " << text << "\n";
  }

  void Replace(size_t index) {
    if (actors_[index] != nullptr) actors_[index]->HangUp();
    v1::JoinRequest join = join_;
    if (asks_for_ranks_) join.set_position(static_cast<uint32_t>(index));
    actors_[index] = std::make_unique<Actor>(oracle_, random_, ++last_pid_, join);
  }

  void Step(bool calm) {
    const size_t index = Below(actors_.size());
    Actor& actor = *actors_[index];
    const uint64_t choice = Below(20);
    if (choice < 7) return CarryUp();
    if (choice < 9) return machine_.Commit();
    if (choice < 10) return machine_.Run(absl::Milliseconds(Below(calm ? 100 : 40)));
    if (actor.stranded()) return Replace(index);
    if (choice < 13) return actor.Act(calm);
    Wire* const wire = actor.wire();
    if (wire == nullptr) {
      if (actor.finished()) return;
      actor.Dial(wires_[next_link_] = std::make_shared<Wire>(Wire{next_link_}));
      ++next_link_;
    } else if (!calm && machine_.now() < wire->stalled_until) {
      return;
    } else if (!wire->down.empty()) {
      const v1::Reply reply = std::move(wire->down.front());
      wire->down.pop_front();
      actor.Hear(reply);
    } else if (wire->store_gone) {
      actor.HangUp();
    }
    if (calm) {
      for (const auto& [link, each] : wires_) each->stalled_until = absl::InfinitePast();
    }
  }

  void CarryUp() {
    if (wires_.empty()) return;
    const std::shared_ptr<Wire> wire =
        std::next(wires_.begin(), static_cast<int>(Below(wires_.size())))->second;
    if (machine_.now() < wire->stalled_until) return;
    if (!std::exchange(wire->opened, true)) {
      machine_.Apply(core::Opened{wire->link, Ip::Loopback(), false});
    } else if (!wire->up.empty()) {
      v1::Request request = std::move(wire->up.front());
      wire->up.pop_front();
      if (trace_) Trace(absl::StrCat(wire->link, " -> ", request.ShortDebugString()));
      machine_.Apply(core::Received{wire->link, std::move(request)});
    } else if (wire->client_gone) {
      Trace(absl::StrCat(wire->link, " closes"));
      wires_.erase(wire->link);
      machine_.Apply(core::Closed{wire->link});
    }
  }

  void Inject(uint64_t fault) {
    const size_t index = Below(actors_.size());
    Actor& actor = *actors_[index];
    Wire* const wire = actor.wire();
    if (fault < 3 && wire != nullptr) {
      // What was sent may still arrive, long after the client has opened another.
      Note("fault: a connection is cut");
      wire->up.resize(Below(wire->up.size() + 1));
      wire->stalled_until = machine_.now() + Some(absl::Milliseconds(150));
      actor.HangUp();
    } else if (fault == 3 && wire != nullptr) {
      Note("fault: a connection stalls");
      wire->stalled_until = machine_.now() + Some(absl::Milliseconds(200));
    } else if (fault == 4) {
      Note("fault: a request is repeated");
      actor.RepeatRequest();
    } else if (fault == 5) {
      Note("fault: a collective is cancelled");
      actor.CancelCollective();
    } else if (fault == 6 && Below(3) == 0) {
      Note("fault: a client is killed");
      Replace(index);
    } else if (fault == 7) {
      Note("fault: the clock jumps");
      machine_.Pause(Some(absl::Seconds(4)));
    } else if (fault == 8 || fault == 9) {
      const bool disk_full = Below(8) == 0;
      Note(disk_full ? "fault: the disk fills" : "fault: the store crashes");
      machine_.Restart(Some(absl::Seconds(1)), disk_full);
      for (const auto& [link, each] : std::exchange(wires_, {})) {
        each->down.resize(Below(each->down.size() + 1));
        each->store_gone = true;
      }
    } else if (fault == 10) {
      Note("fault: all connections are slow");
      machine_.Run(Some(absl::Seconds(2)));
    } else {
      machine_.FreeDisk();
    }
  }

  void Perform(const core::Effect& effect) {
    if (const auto* event = std::get_if<core::Event>(&effect)) {
      ++tally_["event: " + std::string(event->name())];
      Record("log: " + event->text);
    } else if (const auto* hang_up = std::get_if<core::HangUp>(&effect)) {
      Record(absl::StrCat(hang_up->link, " is hung up on"));
      if (const auto wire = wires_.extract(hang_up->link)) wire.mapped()->store_gone = true;
    } else if (const auto* send = std::get_if<core::Send>(&effect)) {
      v1::Reply reply = *send->reply;
      reply.set_id(send->request_id);
      ++tally_[reply.has_error() ? "reply: " + v1::Problem::Code_Name(reply.error().code())
                                 : "reply"];
      digest_ = digest_ * 31 + std::hash<std::string>()(reply.SerializeAsString()) + send->link;
      if (trace_) Trace(absl::StrCat(send->link, " <- ", reply.ShortDebugString()));
      if (const auto wire = wires_.find(send->link); wire != wires_.end()) {
        wire->second->down.push_back(std::move(reply));
      }
    }
  }

  void Record(const std::string& text) {
    digest_ = digest_ * 31 + std::hash<std::string>()(text);
    Trace(text);
  }

  v1::Reply CallOnce(const v1::Request& request) {
    const core::LinkId link = next_link_++;
    const auto wire = wires_[link] = std::make_shared<Wire>();
    machine_.Apply(core::Opened{link, Ip::Loopback(), true});
    machine_.Apply(core::Received{link, request});
    machine_.Commit();
    machine_.Apply(core::Closed{link});
    Require(wire->down.size() == 1, "a call did not get one reply");
    return wire->down.front();
  }

  void CheckNothingIsLeft() {
    while (!wires_.empty()) {
      for (const auto& [link, wire] : wires_) wire->stalled_until = absl::InfinitePast();
      CarryUp();
      machine_.Commit();
    }
    machine_.Run(kClientMemory + absl::Minutes(1));
    machine_.Restart(absl::ZeroDuration(), /*disk_full=*/false);
    v1::Request request;
    request.mutable_get()->set_job(kJob);
    request.mutable_get()->add_keys("list");
    request.mutable_get()->add_keys("count");
    SetTimeout(request, absl::ZeroDuration());
    oracle_.EndRead(oracle_.BeginRead(), CallOnce(request));
    request.mutable_reset()->set_job(kJob);
    Require(!CallOnce(request).has_error(), "the job cannot be reset, although everyone has gone");
    machine_.Run(absl::Minutes(1));
    const core::Store::Stats stats = machine_.store().stats();
    Require(stats.jobs == 0 && stats.bytes == 0, "something is left in memory");
    Require(machine_.records() == 1, "something is left on disk");
  }

  std::mt19937_64 random_;
  Tally& tally_;
  const bool trace_;
  const bool asks_for_ranks_ = Below(2) == 0;
  std::vector<std::unique_ptr<Actor>> actors_;
  Oracle oracle_;
  // Those that the store's side has not closed.
  std::map<core::LinkId, std::shared_ptr<Wire>> wires_;
  size_t digest_ = 0;
  Machine machine_;
  v1::JoinRequest join_;
  uint32_t last_pid_ = 0;
  core::LinkId next_link_ = 1;
};

}  // namespace

size_t Simulate(uint64_t seed, Tally& tally, bool trace) {
  return Simulation(seed, tally, trace).Run();
}

}  // namespace muster::sim
