#include "server/runtime/engine.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/time.h"

namespace muster::runtime {
namespace {

// This is long enough for the clients whose writes failed to reconnect and be told why.
constexpr absl::Duration kDiskSpaceCheckInterval = absl::Seconds(2);
// Clients that retry and port scanners would flood the log. So each distinct problem of a caller is
// logged once in a window, and a window takes only so many.
constexpr absl::Duration kCallerProblemWindow = absl::Minutes(1);
constexpr size_t kCallerProblemsPerWindowMax = 20;

}  // namespace

absl::StatusOr<core::Store> LoadStore(Storage& storage, const core::Options& options) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<core::Record> records, storage.ReadAll());
  absl::StatusOr<core::Store> store = core::Store::Load(options, std::move(records), Now());
  if (!store.ok()) return storage.Damaged(store.status().message());
  return store;
}

Engine::Engine(EventLoop& loop, core::Store store, std::unique_ptr<Storage> storage, Hooks hooks)
    : store_(std::move(store)),
      storage_(std::move(storage)),
      hooks_(std::move(hooks)),
      tick_alarm_(loop,
                  [this] {
                    tick_time_ = absl::InfiniteFuture();
                    Submit(core::Tick{});
                  }),
      disk_(storage_ != nullptr ? DiskState::kWritable : DiskState::kNone),
      commit_alarm_(loop, [this] { Commit(); }),
      disk_space_alarm_(loop, [this] { CheckDiskSpace(); }) {
  tick_alarm_.Set(absl::ZeroDuration());
}

core::LinkId Engine::Register(Link& link) {
  links_[++last_link_] = &link;
  return last_link_;
}

void Engine::Close(core::LinkId link) {
  if (links_.erase(link) > 0) Submit(core::Closed{link});
}

void Engine::Submit(core::Command command) {
  if (disk_ == DiskState::kFailed) return;
  commands_.push_back(std::move(command));
  if (!busy_) ApplyQueuedCommands();
}

void Engine::ApplyQueuedCommands() {
  busy_ = true;
  for (; !commands_.empty(); commands_.pop_front()) {
    core::Effects effects = store_.Apply(std::move(commands_.front()), Now());
    const bool commits = disk_ == DiskState::kWritable || disk_ == DiskState::kOnReserve;
    if (commits && store_.has_changes() && !std::exchange(commit_is_due_, true)) {
      commit_alarm_.Set(absl::ZeroDuration());
    }
    if (commit_is_due_) {
      std::move(effects.begin(), effects.end(), std::back_inserter(held_effects_));
    } else {
      PerformAll(std::move(effects));
    }
  }
  busy_ = false;
  // The alarm is only ever moved earlier. A needless Tick costs less than resetting the alarm after
  // each command.
  if (const absl::Time next = store_.next_tick(); next < tick_time_) {
    tick_time_ = next;
    tick_alarm_.Set(Until(next) + absl::Milliseconds(1));
  }
}

void Engine::PerformAll(core::Effects effects) {
  for (core::Effect& effect : effects) {
    std::visit([this](auto& specific) { Perform(specific); }, effect);
  }
}

void Engine::Perform(const core::Event& event) {
  if (event.type == core::Event::Type::kCallerProblem) {
    if (Now() - window_start_ > kCallerProblemWindow) {
      logged_caller_problems_.clear();
      window_start_ = Now();
    }
    if (logged_caller_problems_.size() == kCallerProblemsPerWindowMax ||
        !logged_caller_problems_.insert(event.text).second)
      return;
  }
  hooks_.log(event);
}

void Engine::Shutdown() {
  Submit(core::Shutdown{});
  Commit();
  if (disk_ == DiskState::kFull) storage_->Commit(store_.TakeChanges()).IgnoreError();
}

void Engine::Commit() {
  if (!std::exchange(commit_is_due_, false)) return;
  core::Effects held = std::exchange(held_effects_, {});
  const absl::Status status = storage_->Commit(store_.TakeChanges());
  busy_ = true;
  if (status.ok()) {
    ++commits_;
    PerformAll(std::move(held));
  } else if (absl::IsResourceExhausted(status)) {
    RollBack(status);
  } else {
    FailStop(status);
  }
  ApplyQueuedCommands();
}

void Engine::RollBack(const absl::Status& error) {
  absl::StatusOr<core::Store> committed = LoadStore(*storage_, store_.options());
  if (!committed.ok()) return FailStop(committed.status());
  disk_ = disk_ == DiskState::kWritable ? DiskState::kOnReserve : DiskState::kFull;
  storage_->ReleaseReserve();
  const Error refusal =
      Error(error)
          .Note("nothing that it acknowledged is lost, and it can still be read")
          .Hint(absl::StrCat(
              "free some space there",
              disk_ == DiskState::kFull ? "" : ", or delete keys or `muster reset` a job",
              "; the store then takes writes again"));
  Log(core::Event::Type::kStoreProblem, refusal.OneLine());
  store_ = *std::move(committed);
  store_.RefuseWrites(refusal, /*even_if_freeing_space=*/disk_ == DiskState::kFull);
  disk_space_alarm_.Set(kDiskSpaceCheckInterval);
  for (const auto& [id, link] : std::exchange(links_, {})) link->Abort(refusal);
}

void Engine::CheckDiskSpace() {
  if (disk_ == DiskState::kFailed) return;
  if (!storage_->RegainReserve()) return disk_space_alarm_.Set(kDiskSpaceCheckInterval);
  Log(core::Event::Type::kStore, "the disk has room, so the store takes writes again");
  disk_ = DiskState::kWritable;
  store_.RefuseWrites(absl::OkStatus());
  Submit(core::Tick{});
}

void Engine::FailStop(const absl::Status& error) {
  disk_ = DiskState::kFailed;
  hooks_.on_disk_failure(
      Error(error).Note("it stops, since it could no longer keep what it acknowledges"));
}

}  // namespace muster::runtime
