#include "server/runtime/engine.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/time.h"

namespace muster::net {
namespace {

// Long enough for the clients whose writes failed to reconnect and be told.
constexpr absl::Duration kProbeInterval = absl::Seconds(2);
// Callers retry, and strangers scan. Each complaint is logged once in this time, up to that many.
constexpr absl::Duration kComplaintMemory = absl::Minutes(1);
constexpr size_t kComplaintsMax = 20;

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
      alarm_(loop,
             [this] {
               alarm_time_ = absl::InfiniteFuture();
               Submit(core::Tick{});
             }),
      disk_(storage_ != nullptr ? Disk::kWritable : Disk::kNone),
      commit_(loop, [this] { Commit(); }),
      probe_(loop, [this] { Probe(); }) {
  alarm_.Set(absl::ZeroDuration());
}

core::LinkId Engine::Register(Link& link) {
  links_[++last_link_] = &link;
  return last_link_;
}

void Engine::Close(core::LinkId link) {
  if (links_.erase(link) > 0) Submit(core::Closed{link});
}

void Engine::Submit(core::Command command) {
  if (disk_ == Disk::kBroken) return;
  commands_.push_back(std::move(command));
  if (!busy_) Drain();
}

void Engine::Drain() {
  busy_ = true;
  for (; !commands_.empty(); commands_.pop_front()) {
    core::Effects effects = store_.Apply(std::move(commands_.front()), Now());
    const bool commits = disk_ == Disk::kWritable || disk_ == Disk::kOnReserve;
    if (commits && store_.has_changes() && !std::exchange(commit_is_due_, true)) {
      commit_.Set(absl::ZeroDuration());
    }
    if (commit_is_due_) {
      std::move(effects.begin(), effects.end(), std::back_inserter(held_));
    } else {
      PerformAll(std::move(effects));
    }
  }
  busy_ = false;
  // An alarm that has become too early is left to ring, which costs less than moving it each time.
  if (const absl::Time next = store_.next_tick(); next < alarm_time_) {
    alarm_time_ = next;
    alarm_.Set(Until(next) + absl::Milliseconds(1));
  }
}

void Engine::PerformAll(core::Effects effects) {
  for (core::Effect& effect : effects) {
    std::visit([this](auto& specific) { Perform(specific); }, effect);
  }
}

void Engine::Perform(const core::Event& event) {
  if (event.type == core::Event::Type::kCallerProblem) {
    if (Now() - complaints_since_ > kComplaintMemory) {
      complaints_.clear();
      complaints_since_ = Now();
    }
    if (complaints_.size() == kComplaintsMax || !complaints_.insert(event.text).second) return;
  }
  hooks_.log(event);
}

void Engine::Shutdown() {
  Submit(core::Shutdown{});
  Commit();
  if (disk_ == Disk::kFull) storage_->Commit(store_.TakeChanges()).IgnoreError();
}

void Engine::Commit() {
  if (!std::exchange(commit_is_due_, false)) return;
  core::Effects held = std::exchange(held_, {});
  const absl::Status status = storage_->Commit(store_.TakeChanges());
  busy_ = true;
  if (status.ok()) {
    ++commits_;
    PerformAll(std::move(held));
  } else if (absl::IsResourceExhausted(status)) {
    Retreat(status);
  } else {
    Break(status);
  }
  Drain();
}

void Engine::Retreat(const absl::Status& error) {
  absl::StatusOr<core::Store> earlier = LoadStore(*storage_, store_.options());
  if (!earlier.ok()) return Break(earlier.status());
  disk_ = disk_ == Disk::kWritable ? Disk::kOnReserve : Disk::kFull;
  storage_->ReleaseReserve();
  const Error refusal =
      Error(error)
          .Note("nothing that it acknowledged is lost, and it can still be read")
          .Hint(absl::StrCat("free some space there",
                             disk_ == Disk::kFull ? "" : ", or delete keys or `muster reset` a job",
                             "; the store then takes writes again"));
  Log(core::Event::Type::kStoreProblem, refusal.OneLine());
  store_ = *std::move(earlier);
  store_.RefuseWrites(refusal, /*even_if_freeing_space=*/disk_ == Disk::kFull);
  probe_.Set(kProbeInterval);
  for (const auto& [id, link] : std::exchange(links_, {})) link->Abandon(refusal);
}

void Engine::Probe() {
  if (disk_ == Disk::kBroken) return;
  if (!storage_->RegainReserve()) return probe_.Set(kProbeInterval);
  Log(core::Event::Type::kStore, "the disk has room, so the store takes writes again");
  disk_ = Disk::kWritable;
  store_.RefuseWrites(absl::OkStatus());
  Submit(core::Tick{});
}

void Engine::Break(const absl::Status& error) {
  disk_ = Disk::kBroken;
  hooks_.broken(Error(error).Note("it stops, since it could no longer keep what it acknowledges"));
}

}  // namespace muster::net
