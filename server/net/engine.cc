#include "server/net/engine.h"

#include "base/error.h"
#include "base/time.h"

namespace muster::net {
namespace {

// Long enough for the clients whose writes failed to reconnect and be told.
constexpr absl::Duration kProbeInterval = absl::Seconds(2);

}  // namespace

absl::StatusOr<core::Store> LoadStore(Journal& journal, const core::Options& options) {
  MUSTER_ASSIGN_OR_RETURN(std::vector<core::Record> records, journal.ReadAll());
  absl::StatusOr<core::Store> store = core::Store::Load(options, std::move(records), Now());
  if (!store.ok()) return journal.Damaged(store.status().message());
  return store;
}

Engine::Engine(EventLoop& loop, core::Store store, std::unique_ptr<Journal> journal, Hooks hooks)
    : store_(std::move(store)),
      journal_(std::move(journal)),
      hooks_(std::move(hooks)),
      alarm_(loop,
             [this] {
               alarm_time_ = absl::InfiniteFuture();
               Submit(core::Tick{});
             }),
      disk_(journal_ != nullptr ? Disk::kWritable : Disk::kNone),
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
    if (disk_ == Disk::kWritable && store_.has_changes() && !std::exchange(commit_is_due_, true)) {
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

void Engine::Commit() {
  if (!std::exchange(commit_is_due_, false)) return;
  core::Effects held = std::exchange(held_, {});
  const absl::Status status = journal_->Commit(store_.TakeChanges());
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
  absl::StatusOr<core::Store> earlier = LoadStore(*journal_, store_.options());
  if (!earlier.ok()) return Break(earlier.status());
  const Error refusal = Error(error)
                            .Note("nothing that it acknowledged is lost, and it can still be read")
                            .Hint("free some space there; the store then takes writes again");
  Log(core::Event::Type::kStoreProblem, refusal.OneLine());
  store_ = *std::move(earlier);
  store_.RefuseWrites(refusal);
  disk_ = Disk::kFull;
  probe_.Set(kProbeInterval);
  for (const auto& [id, link] : std::exchange(links_, {})) link->Abandon(refusal);
}

void Engine::Probe() {
  const absl::Status status = journal_->ProbeForRoom();
  if (absl::IsResourceExhausted(status)) return probe_.Set(kProbeInterval);
  if (!status.ok()) return Break(status);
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
