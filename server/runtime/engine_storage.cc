// The part of Engine that commits the core's changes, and handles storage that is full, has failed,
// or has been taken over by another store.

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/random.h"
#include "base/time.h"
#include "proto/messages.h"
#include "server/runtime/engine.h"

namespace muster::runtime {
namespace {

using EventType = core::Event::Type;

// This is long enough for the clients whose writes failed to reconnect and be told why.
constexpr absl::Duration kSpaceCheckInterval = absl::Seconds(2);
// An idle store checks its fence this often, so that it soon notices that it has been replaced.
constexpr absl::Duration kIdleFenceInterval = absl::Milliseconds(500);
constexpr absl::Duration kDelayCheckInterval = absl::Milliseconds(500);
constexpr absl::Duration kDelayWarningInterval = absl::Minutes(1);

}  // namespace

absl::StatusOr<core::Store> LoadStore(Storage& storage, core::Options options) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<core::Record> records, storage.ReadAll());
  options.seed = RandomId();
  absl::StatusOr<core::Store> store = core::Store::Load(options, std::move(records), Now());
  if (!store.ok()) return storage.Damaged(store.status().message());
  return store;
}

template <typename Work, typename Done>
void Engine::CallStorage(StorageThread& thread, Work work, Done done) {
  thread.Add([this, storage = storage_, work = std::move(work),
              done = std::move(done)]() -> EventLoop::Callback {
    auto result = std::make_shared<decltype(work(*storage))>(work(*storage));
    return [this, storage, result, done] {
      if (storage != storage_ || space_ == Space::kFailed) return;
      busy_ = true;
      done(*result);
      ApplyQueuedCommands();
    };
  });
}

void Engine::UseStorage(std::shared_ptr<Storage> storage) {
  storage_ = std::move(storage);
  space_ = Space::kEnough;
  is_committing_ = is_cleaning_ = is_checking_fence_ = false;
  needs_cleaning_ = storage_ != nullptr && storage_->needs_cleaning();
  confirmed_at_ = Now();
  if (storage_ != nullptr && storage_->is_shared()) fence_alarm_.Set(kIdleFenceInterval);
}

void Engine::ReplaceCore(core::Store store, const absl::Status& reason) {
  store_ = std::move(store);
  held_ = HeldEffects(storage_ != nullptr && storage_->is_shared(), store_.saved_commit().number());
  if (replication_) SetReplication(*replication_);
  grpc_outbox_.AbortAll(reason);
  tcp_store_outbox_.AbortAll(reason);
  Submit(core::Tick{});
}

void Engine::ScheduleStorageWork() {
  if (storage_ != nullptr && space_ != Space::kFailed) {
    if (space_ != Space::kNone && store_.has_changes() && !is_committing_ &&
        !std::exchange(commit_is_due_, true)) {
      commit_alarm_.Set(absl::ZeroDuration());
    }
    if (held_.needs_check()) CheckFence();
    if (needs_cleaning_ && !is_stopping_) CleanSlice();
    if (!held_.empty() && !std::exchange(delay_check_is_due_, true)) {
      delay_alarm_.Set(kDelayCheckInterval);
    }
    if (is_committing_ || commit_is_due_ || !held_.empty()) return;
  }
  if (on_stopped_) std::exchange(on_stopped_, nullptr)();
}

void Engine::Commit() {
  commit_is_due_ = false;
  if (storage_ == nullptr || space_ == Space::kFailed || is_committing_ || !store_.has_changes()) {
    return ScheduleStorageWork();
  }
  is_committing_ = true;
  held_.StartCommit();
  CallStorage(
      write_thread_,
      [records = store_.TakeChanges()](Storage& storage) {
        const absl::Status status = storage.Commit(records);
        return std::pair(status, storage.needs_cleaning());
      },
      [this, started = Now()](const std::pair<absl::Status, bool>& result) {
        const absl::Status& status = result.first;
        if (absl::IsResourceExhausted(status)) return RollBack(status);
        if (!status.ok()) return GiveUpStorage(status);
        is_committing_ = false;
        needs_cleaning_ = result.second;
        ++commits_;
        confirmed_at_ = std::max(confirmed_at_, started);
        store_.MarkSaved();
        for (core::Effects& effects : held_.FinishCommit()) PerformAll(std::move(effects));
      });
}

void Engine::CheckFence() {
  if (storage_ == nullptr || std::exchange(is_checking_fence_, true)) return;
  held_.StartCheck();
  CallStorage(
      fence_thread_, [](Storage& storage) { return storage.CheckFence(); },
      [this, started = Now()](const absl::Status& status) {
        if (!status.ok()) return GiveUpStorage(status);
        is_checking_fence_ = false;
        confirmed_at_ = std::max(confirmed_at_, started);
        fence_alarm_.Set(kIdleFenceInterval);
        for (core::Effects& effects : held_.FinishCheck()) PerformAll(std::move(effects));
      });
}

void Engine::CheckDelay() {
  delay_check_is_due_ = false;
  const absl::Duration delay = Now() - held_.oldest();
  if (delay > kResumeGrace && Now() - delay_logged_at_ > kDelayWarningInterval) {
    delay_logged_at_ = Now();
    Log(EventType::kStoreProblem,
        absl::StrCat("replies have waited ", DescribeDuration(delay), " for ",
                     replication_ ? "etcd" : "the disk", "; nobody counts as lost meanwhile"));
  }
  if (delay > kStall) Submit(core::RepliesDelayed{delay});
  ScheduleStorageWork();
}

void Engine::CleanSlice() {
  if (std::exchange(is_cleaning_, true)) return;
  CallStorage(
      write_thread_,
      [is_full = is_full()](Storage& storage) {
        const absl::Status status = storage.CleanSlice(is_full);
        return std::pair(status, storage.needs_cleaning());
      },
      [this](const std::pair<absl::Status, bool>& result) {
        const absl::Status& status = result.first;
        if (absl::IsResourceExhausted(status)) return clean_alarm_.Set(kSpaceCheckInterval);
        if (!status.ok()) return GiveUpStorage(status);
        is_cleaning_ = false;
        needs_cleaning_ = result.second;
      });
}

void Engine::RollBack(const absl::Status& error) {
  CallStorage(
      write_thread_,
      [options = store_.options()](Storage& storage) {
        const bool has_reserve = storage.ReleaseReserve();
        return std::pair(LoadStore(storage, options), has_reserve);
      },
      [this, error](std::pair<absl::StatusOr<core::Store>, bool>& result) {
        auto& [committed, has_reserve] = result;
        if (!committed.ok()) return GiveUpStorage(committed.status());
        is_committing_ = false;
        space_ = space_ == Space::kEnough && has_reserve ? Space::kReserve : Space::kNone;
        Error refusal(error);
        refusal.Note("nothing that it acknowledged is lost, and it can still be read");
        if (refusal.hint().empty()) {
          refusal.Hint(
              absl::StrCat("free some space there",
                           space_ == Space::kNone ? "" : ", or delete keys or `muster reset` a job",
                           "; the store then takes writes again"));
        }
        Log(EventType::kStoreProblem, refusal.OneLine());
        committed->RefuseWrites(refusal, /*even_if_freeing_space=*/space_ == Space::kNone);
        space_alarm_.Set(kSpaceCheckInterval);
        ReplaceCore(*std::move(committed), refusal);
      });
}

void Engine::CheckSpace() {
  if (!is_full() || is_stopping_) return;
  CallStorage(
      write_thread_, [](Storage& storage) { return storage.RegainSpace(); },
      [this](bool has_space) {
        if (!has_space || is_committing_) return space_alarm_.Set(kSpaceCheckInterval);
        Log(EventType::kStore, absl::StrCat(replication_ ? "etcd" : "the disk",
                                            " has room, so the store takes writes again"));
        space_ = Space::kEnough;
        store_.RefuseWrites(absl::OkStatus());
      });
}

void Engine::GiveUpStorage(const absl::Status& error) {
  if (!storage_->is_shared()) {
    space_ = Space::kFailed;
    return hooks_.on_disk_failure(
        Error(error).Note("it stops, since it could no longer keep what it acknowledges"));
  }
  storage_->Cancel();
  UseStorage(nullptr);
  core::Options options = store_.options();
  options.durable = false;
  ReplaceCore(core::Store(options, Now()),
              Error(absl::StatusCode::kUnavailable, "the store is no longer the active one")
                  .Note("the request may have been applied"));
  hooks_.on_replaced(error);
}

void Engine::Activate(core::Store store, std::shared_ptr<Storage> storage) {
  busy_ = true;
  UseStorage(std::move(storage));
  ReplaceCore(std::move(store),
              Error(absl::StatusCode::kUnavailable, "the store has just become the active one"));
  ApplyQueuedCommands();
}

void Engine::SetReplication(v1::Replication replication) {
  replication.set_role(storage_ != nullptr ? v1::Replication::ACTIVE : v1::Replication::STANDBY);
  store_.set_replication(replication);
  replication_ = std::move(replication);
}

bool Engine::is_active() const {
  return !replication_ ||
         (storage_ != nullptr && Now() - confirmed_at_ < FromProto(replication_->lease()));
}

}  // namespace muster::runtime
