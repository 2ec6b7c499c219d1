#include "tests/server/core/simulator/simulated_store.h"

#include "absl/strings/str_cat.h"
#include "tests/server/core/simulator/simulated_client.h"

namespace muster::sim {
namespace {

// Returns everything about the job that a restart must keep, and that can be seen from outside.
std::string VisibleState(const core::Store& store) {
  auto view = store.ViewJob(kJob);
  if (!view || (!view->status.has_attempt() && view->status.keys() == 0)) return "";
  v1::JobStatus& status = view->status;
  status.clear_waits();
  status.clear_joining();
  status.mutable_attempt()->clear_version();
  status.mutable_attempt()->clear_queued();
  std::map<std::string, v1::Presence> presences;
  for (const core::RankCell& cell : view->cells) {
    if (view->summary.ranks > 0) presences[cell.ranks.ToString() + cell.host] = cell.presence;
  }
  std::string state = status.SerializeAsString();
  for (const auto& [who, presence] : presences) absl::StrAppend(&state, who, presence);
  return state;
}

void RequireInvariants(const core::Store& store) {
  const absl::Status status = store.CheckInvariants();
  if (!status.ok()) Require(false, absl::StrCat("an invariant is broken: ", status.message()));
}

}  // namespace

SimulatedStore::SimulatedStore(uint64_t seed, std::function<void(const core::Effect&)> perform)
    : perform_(std::move(perform)),
      options_({.store_id = "first",
                .seed = seed,
                .limits = {.silence = kSilenceLimitMin},
                .durable = true}),
      store_(options_, now_) {
  Commit();
}

void SimulatedStore::Apply(core::Command command) {
  core::Effects effects = store_.Apply(std::move(command), now_);
  for (const core::Effect& effect : effects) {
    const auto* event = std::get_if<core::Event>(&effect);
    if (event != nullptr && event->type == core::Event::Type::kMemberLost) {
      Require(now_ >= no_losses_until_, "a member was lost for the store's own absence");
    }
  }
  RequireInvariants(store_);
  if (!held_.MaybeHold(effects, disk_full_ ? 0 : store_.commit_for_last_effects(), now_)) {
    PerformAll(effects);
  }
}

void SimulatedStore::PerformAll(const core::Effects& effects) const {
  for (const core::Effect& effect : effects) perform_(effect);
}

void SimulatedStore::Write(std::vector<core::Record> records) {
  for (core::Record& record : records) {
    if (record.value) {
      disk_[record.id] = *std::move(record.value);
    } else {
      disk_.erase(record.id);
    }
  }
}

void SimulatedStore::AdvanceCommit() {
  if (under_way_) {
    Write(*std::move(under_way_));
    under_way_.reset();
    store_.MarkSaved();
    for (const core::Effects& effects : held_.FinishCommit()) PerformAll(effects);
  } else if (!disk_full_ && store_.has_changes()) {
    held_.StartCommit();
    under_way_ = store_.TakeChanges();
  }
}

void SimulatedStore::Commit() {
  while (under_way_ || (!disk_full_ && store_.has_changes())) AdvanceCommit();
  Require(held_.empty(), "a reply waits although everything is committed");
}

void SimulatedStore::Run(absl::Duration time) {
  const absl::Time until = now_ + time;
  for (Commit(); store_.next_tick() <= until; Commit()) {
    now_ = std::max(now_, store_.next_tick());
    Apply(core::Tick{});
  }
  now_ = until;
}

void SimulatedStore::Pause(absl::Duration time) {
  now_ += time;
  if (time > 2 * kStall && store_.stats().members > 0) {
    no_losses_until_ = std::max(no_losses_until_, now_ + kResumeGrace);
  }
  Apply(core::Tick{});
}

core::Store SimulatedStore::Load() const {
  std::vector<core::Record> records;
  records.reserve(disk_.size());
  for (const auto& [id, value] : disk_) records.push_back({id, value});
  absl::StatusOr<core::Store> store = core::Store::Load(options_, std::move(records), now_);
  Require(store.ok(), "the store cannot load what it saved: " + store.status().ToString());
  RequireInvariants(*store);
  return *std::move(store);
}

void SimulatedStore::Restart(absl::Duration downtime, bool disk_full, bool saves_commit) {
  if (under_way_ && saves_commit) Write(*std::move(under_way_));
  under_way_.reset();
  now_ += downtime;
  options_.store_id = "an id that the disk overrules";
  options_.seed = options_.seed * 31 + 1;
  store_ = Load();
  held_ = runtime::HeldEffects(/*is_fenced=*/false, store_.saved_commit().number());
  no_losses_until_ = now_ + options_.limits.silence;
  disk_full_ = disk_full;
  if (disk_full)
    store_.RefuseWrites(absl::ResourceExhaustedError("the disk is full"),
                        /*even_if_freeing_space=*/true);
}

void SimulatedStore::FreeDisk() {
  disk_full_ = false;
  store_.RefuseWrites(absl::OkStatus());
}

void SimulatedStore::CompareWithDisk() {
  Commit();
  Require(disk_full_ || VisibleState(Load()) == VisibleState(store_),
          "the disk differs from memory");
}

}  // namespace muster::sim
