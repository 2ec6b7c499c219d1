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
      continue_alarm_(loop,
                      [this] {
                        continue_is_due_ = false;
                        Submit(core::Continue{});
                      }),
      tcp_store_slice_alarm_(loop, [this] { DeliverSlice(tcp_store_outbox_); }),
      disk_(storage_ != nullptr ? DiskState::kWritable : DiskState::kNone),
      commit_alarm_(loop, [this] { Commit(); }),
      disk_space_alarm_(loop, [this] { CheckDiskSpace(); }),
      purge_alarm_(loop, [this] { PurgeSlice(); }) {
  PurgeAfter(absl::ZeroDuration());
  tick_alarm_.Set(absl::ZeroDuration());
  tcp_store_outbox_.set_request_slice([this] { tcp_store_slice_alarm_.Set(absl::ZeroDuration()); });
}

core::LinkId Engine::Register(Link& link, LinkKind kind) {
  (kind == LinkKind::kGrpc ? grpc_outbox_ : tcp_store_outbox_).Add(++last_link_, link);
  return last_link_;
}

void Engine::Close(core::LinkId link) {
  if (grpc_outbox_.Remove(link) || tcp_store_outbox_.Remove(link)) Submit(core::Closed{link});
}

void Engine::Submit(core::Command command) {
  if (disk_ == DiskState::kFailed) return;
  commands_.push_back(std::move(command));
  if (!busy_) ApplyQueuedCommands();
}

void Engine::ApplyQueuedCommands() {
  busy_ = true;
  for (; !commands_.empty(); commands_.pop_front()) {
    const absl::Time now = Now();
    // Timers get a command of their own, so that a reply does not queue behind their effects.
    if (store_.next_tick() <= now) Apply(core::Tick{}, now);
    Apply(std::move(commands_.front()), now);
  }
  busy_ = false;
  if (store_.has_sliced_work() && !std::exchange(continue_is_due_, true)) {
    continue_alarm_.Set(absl::ZeroDuration());
  }
  // The alarm is only ever moved earlier. A needless Tick costs less than resetting the alarm after
  // each command.
  if (const absl::Time next = store_.next_tick(); next < tick_time_) {
    tick_time_ = next;
    tick_alarm_.Set(Until(next) + absl::Milliseconds(1));
  }
}

void Engine::Apply(core::Command command, absl::Time now) {
  core::Effects effects = store_.Apply(std::move(command), now);
  const bool commits = disk_ == DiskState::kWritable || disk_ == DiskState::kOnReserve;
  if (commits && store_.has_changes() && !std::exchange(commit_is_due_, true)) {
    commit_alarm_.Set(absl::ZeroDuration());
  }
  if (effects.empty()) return;
  if (commit_is_due_) {
    held_effects_.push_back(std::move(effects));
  } else {
    PerformAll(std::move(effects));
  }
}

void Engine::DeliverSlice(Outbox& outbox) {
  busy_ = true;
  outbox.DeliverSlice();
  ApplyQueuedCommands();
}

void Engine::PerformAll(core::Effects effects) {
  for (core::Effect& effect : effects) {
    std::visit([this](auto& specific) { Perform(specific); }, effect);
  }
  grpc_outbox_.EndCommand();
  tcp_store_outbox_.EndCommand();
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
  busy_ = true;
  for (Outbox* outbox : {&grpc_outbox_, &tcp_store_outbox_}) {
    outbox->DeliverAll();
    outbox->set_request_slice(nullptr);
  }
  busy_ = false;
  Submit(core::Shutdown{});
  Commit();
  if (disk_ == DiskState::kFull) storage_->Commit(store_.TakeChanges()).IgnoreError();
}

void Engine::Commit() {
  if (!std::exchange(commit_is_due_, false)) return;
  std::vector<core::Effects> held = std::exchange(held_effects_, {});
  const absl::Status status = storage_->Commit(store_.TakeChanges());
  busy_ = true;
  if (status.ok()) {
    ++commits_;
    PurgeAfter(absl::ZeroDuration());
    for (core::Effects& effects : held) PerformAll(std::move(effects));
  } else if (absl::IsResourceExhausted(status)) {
    RollBack(status);
  } else {
    FailStop(status);
  }
  ApplyQueuedCommands();
}

void Engine::PurgeAfter(absl::Duration delay) {
  if (storage_ != nullptr && storage_->has_dead_rows() && !std::exchange(purge_is_due_, true)) {
    purge_alarm_.Set(delay);
  }
}

void Engine::PurgeSlice() {
  purge_is_due_ = false;
  if (disk_ == DiskState::kFailed) return;
  const absl::Status status = storage_->PurgeSlice(disk_is_full());
  if (!status.ok() && !absl::IsResourceExhausted(status)) return FailStop(status);
  PurgeAfter(status.ok() ? absl::ZeroDuration() : kDiskSpaceCheckInterval);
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
  grpc_outbox_.AbortAll(refusal);
  tcp_store_outbox_.AbortAll(refusal);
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
