#include "tests/launcher/agent/simulator/rule_checker.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/limits.h"

namespace muster::sim {
namespace {

// A failure may wait a second for the real cause, and a second more for the launcher to exit.
constexpr absl::Duration kPrintTime = absl::Milliseconds(2200);
constexpr absl::Duration kKillTime = absl::Milliseconds(300);

}  // namespace

void RuleChecker::OnPlacement(const StoreProcess& store, const v1::AttemptInfo& attempt) {
  if (!attempts_.try_emplace(attempt.id(), AttemptRecord{attempt}).second) return;
  ++counts_["attempts"];
  const auto [run, is_new] = runs_.try_emplace(attempt.run_id());
  Require(run->second.stopped_at != &store, "a run went on after `muster stop`");
  if (!is_new) return;
  ++counts_["runs"];
  for (const auto& [id, earlier] : attempts_) {
    if (!earlier.running.empty() && store.HearsMemberOf(id)) run->second.overlooked.insert(id);
  }
}

void RuleChecker::OnStoreReply(SimulatedNode& node, const v1::Reply& reply) {
  const v1::RunState& state = reply.run();
  NodeRecord& record = nodes_[node.pid()];
  if (state.replaced() && node.has_workers() && !reply.has_membership() &&
      state.attempt().id() != node.keeper()->start().attempt.id()) {
    world_.After(kKillTime, node.keeper()->process(), [&node, keeper = node.keeper()] {
      Require(!keeper->has_workers() || node.process().paused || !node.process().held.empty(),
              "rule 1: workers ran on after their launcher had learnt that it was replaced");
    });
  }
  if (reply.has_membership() || state.is_spare()) {
    Require(record.run_id.empty() || record.run_id == state.attempt().run_id(),
            "rule 7: a launcher's run id changed");
    record.run_id = state.attempt().run_id();
  }
  if (reply.has_membership()) {
    const uint32_t count = state.attempt().restart_count();
    Require(count >= record.restart_count_min, "rule 7: the restart count went back");
    Require(count <= node.config().max_restarts ||
                node.config().restarts.refill_after != absl::InfiniteDuration(),
            "rule 7: the job restarted more often than allowed");
    record.restart_count_min = count;
    record.has_store_that_placed_it = true;
  } else if (state.ending().ending().outcome() == v1::Ending::FAILED &&
             record.has_store_that_placed_it && node.keeper() != nullptr &&
             node.keeper()->start().attempt.id() == state.attempt().id()) {
    record.restart_count_min = state.attempt().restart_count() + 1;
  }
}

void RuleChecker::CheckOneWorld(const SimulatedKeeper& keeper) {
  const v1::AttemptInfo& info = keeper.start().attempt;
  for (const auto& [id, other] : attempts_) {
    if (id == info.id()) continue;
    for (const auto& [pid, rival] : other.running) {
      if (rival->node().job() != keeper.node().job()) continue;
      if (rival->node().host().paused) {
        ++counts_["exception: a whole host was paused past its lease"];
      } else if (a_firewall_has_refused) {
        ++counts_["exception: a firewall refused calls to a live node"];
      } else if (other.info.run_id() != info.run_id()) {
        Require(!runs_[info.run_id()].overlooked.contains(id) &&
                    !runs_[other.info.run_id()].overlooked.contains(info.id()),
                "rule 1: a new run started while a member of a running attempt was in contact");
        ++counts_["exception: new launchers came while no member was in contact"];
      } else {
        Require(false,
                absl::StrCat("rule 1: ", keeper.node().host().name, " started workers of attempt ",
                             info.number(), " while ", rival->node().host().name,
                             " ran those of attempt ", other.info.number()));
      }
    }
  }
}

void RuleChecker::OnWorkersStarted(SimulatedKeeper& keeper) {
  const v1::AttemptInfo& info = keeper.start().attempt;
  const launcher::AgentConfig& config = keeper.node().config();
  Require(!only_the_store_has_trouble, "rule 2: workers started because the store had trouble");
  CheckOneWorld(keeper);
  Require(!runs_[info.run_id()].finished_by || a_firewall_has_refused,
          "rule 3: a run was started again after it had finished");
  AttemptRecord& attempt = attempts_.at(info.id());
  attempt.running[keeper.node().pid()] = &keeper;
  attempt.works.insert(config.join.work());
  Require(attempt.works.size() == 1 || !config.join.agree().contains("the script's arguments"),
          "rule 5: nodes of two unnamed jobs are in one attempt");
  if (++attempt.started < info.node_count()) return;
  ++whole_attempts_;
  last_whole_at_ = world_.now();
}

void RuleChecker::OnWorkersDisturbed(const SimulatedKeeper& keeper) const {
  Require(!only_the_store_has_trouble,
          absl::StrCat("rule 2: the workers of ", keeper.node().host().name,
                       " were stopped although the nodes could reach each other"));
}

void RuleChecker::OnWorkersGone(SimulatedKeeper& keeper) {
  const v1::AttemptInfo& info = keeper.start().attempt;
  AttemptRecord& attempt = attempts_.at(info.id());
  attempt.running.erase(keeper.node().pid());
  if (!keeper.finished() || ++attempt.finished < info.node_count()) return;
  ++counts_["runs that finished"];
  Require(!runs_[info.run_id()].finished_by || a_firewall_has_refused,
          "rule 3: a run finished twice");
  runs_[info.run_id()].finished_by = info.id();
}

void RuleChecker::OnWorkerFailed(SimulatedNode& node) {
  const absl::Duration failed_at = world_.now();
  const size_t earlier_prints = printed_at_.count(node.pid());
  const bool has_just_printed =
      earlier_prints > 0 && failed_at - printed_at_[node.pid()] < kPrintTime;
  if (has_just_printed || node.process().paused) return;
  // With the hook, it waits for the leader's diagnosis, which may not come.
  const absl::Duration wait = node.habits.is_watched ? 2 * kSurveyTime : absl::ZeroDuration();
  world_.After(kPrintTime + wait, [this, &node, failed_at] {
    const bool was_held_up = !node.alive() || node.process().paused || node.host().paused;
    Require(was_held_up || printed_at_[node.pid()] >= failed_at,
            "rule 8: a worker failed, and its launcher printed nothing");
  });
}

void RuleChecker::OnBlame(const SimulatedNode& leader, v1::Diagnosis::Kind kind,
                          const std::string& culprits) {
  if (kind == v1::Diagnosis::KIND_UNSPECIFIED) return;
  ++counts_["stalls diagnosed"];
  const RankSet& hung = attempts_.at(leader.keeper()->start().attempt.id()).have_hung;
  Require(!hung.empty(), "a job in which no rank hung was said to have stalled");
  const RankSet others = RankSet::Parse(culprits)->Minus(hung);
  Require(others.empty() || !only_the_store_has_trouble, "the wrong rank was blamed for a stall");
}

void RuleChecker::OnStopped(const StoreProcess& store, const std::string& run_id) {
  ++counts_["runs stopped by command"];
  runs_[run_id].stopped_at = &store;
  for (const auto& [id, attempt] : attempts_) {
    for (const auto& [pid, keeper] : attempt.running) {
      Require(
          attempt.info.run_id() != run_id || keeper->node().host().paused || a_firewall_has_refused,
          "`muster stop` said that the workers were gone while some ran");
    }
  }
}

void RuleChecker::OnExit(const SimulatedNode& node, const absl::Status& status) {
  OnPrinted(node);
  ++counts_[absl::StrCat("exit code ", ExitCode(status))];
  if (!status.ok()) {
    Require(!absl::IsInvalidArgument(status),
            absl::StrCat("the store refused a launcher's request: ", status.message()));
    Require(!Error(status).headline().empty(), "rule 8: a launcher failed without a cause");
    Require(!troubled_nodes || troubled_nodes->contains(&node),
            absl::StrCat("rule 6: ", node.host().name,
                         " failed for another node's trouble: ", status.message()));
    return;
  }
  // A spare may be sent home before it has heard which run it was in.
  const std::string& own_run = nodes_[node.pid()].run_id;
  const bool is_done = std::any_of(runs_.begin(), runs_.end(), [&](const auto& entry) {
    const auto& [run_id, run] = entry;
    return (own_run.empty() || run_id == own_run) && run.finished_by &&
           attempts_.at(*run.finished_by).works.contains(node.config().join.work());
  });
  Require(is_done,
          absl::StrCat("rule 4: ", node.host().name, " exited 0, but its work was not done"));
}

}  // namespace muster::sim
