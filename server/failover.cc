#include "server/failover.h"

#include "absl/strings/str_cat.h"
#include "base/message_text.h"
#include "base/random.h"
#include "base/time.h"
#include "server/runtime/engine.h"

namespace muster {
namespace {

using EventType = core::Event::Type;

// A standby asks instead of watching, since a watch on a member that is cut off just stays silent.
constexpr absl::Duration kFollowPause = absl::Milliseconds(50);
constexpr absl::Duration kRefreshPause = absl::Milliseconds(500);

}  // namespace

Failover::Failover(const std::shared_ptr<etcd::Client>& client, etcd::Candidate self,
                   core::Options options, Hooks hooks)
    : url_(client->url()),
      options_(std::move(options)),
      hooks_(std::move(hooks)),
      election_(client, std::move(self), [log = hooks_.log](const absl::Status& warning) {
        log({EventType::kStoreProblem, Error(warning).OneLine()});
      }) {}

Failover::~Failover() { Stop(); }

absl::Status Failover::Start() {
  MUSTER_RETURN_IF_ERROR(TryToTakeOver(url_.timeout));
  Show(absl::OkStatus());
  thread_ = std::thread([this] { Run(); });
  return absl::OkStatus();
}

void Failover::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
    if (const std::shared_ptr<Storage> storage = loading_.lock()) storage->Cancel();
  }
  if (thread_.joinable()) thread_.join();
}

void Failover::OnReplaced(const absl::Status& reason) {
  const std::lock_guard lock(mutex_);
  replaced_ = reason;
  changed_.notify_one();
}

void Failover::Run() {
  for (absl::Status problem;;) {
    const absl::Duration pause = is_active_ || !problem.ok() ? kRefreshPause : kFollowPause;
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, absl::ToChronoNanoseconds(pause),
                      [this] { return stopping_ || !replaced_.ok(); });
    const absl::Status replaced = std::exchange(replaced_, absl::OkStatus());
    lock.unlock();
    if (stopping_) return;
    if (!replaced.ok()) {
      Log(EventType::kStoreProblem,
          "this store is no longer the active one: " + Error(replaced).OneLine());
      is_active_ = false;
      logged_role_.clear();
      if (!absl::IsAborted(replaced)) Show(replaced);
      election_.Resign();
    }
    if (is_active_) {
      // The engine finds out for itself if etcd does not answer.
      election_.Refresh({Now() + kRefreshPause, [this] { return stopping_.load(); }}).IgnoreError();
    } else {
      problem = TryToTakeOver(std::max(url_.lease, absl::Seconds(5)));
    }
    if (stopping_) return;
    if (absl::IsFailedPrecondition(problem)) return hooks_.fail(problem);
    Show(problem);
  }
}

absl::Status Failover::TryToTakeOver(absl::Duration timeout) {
  const auto deadline = [this, timeout] {
    return Deadline{Now() + timeout, [this] { return stopping_.load(); }};
  };
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<Storage> storage, election_.TryToWin(deadline));
  if (storage == nullptr) return absl::OkStatus();
  const absl::Status status = TakeOver(storage);
  if (!status.ok()) election_.Resign();
  // Another store has taken over in turn, so this one is simply a standby.
  return absl::IsAborted(status) ? absl::OkStatus() : status;
}

absl::Status Failover::TakeOver(const std::shared_ptr<Storage>& storage) {
  {
    const std::lock_guard lock(mutex_);
    if (stopping_) return absl::CancelledError();
    loading_ = storage;
  }
  core::Options options = options_;
  // If the prefix has been emptied, clients must not take the new state for the one that they knew.
  options.store_id = RandomHex(options.store_id.size());
  MUSTER_ASSIGN_OR_RETURN(core::Store store, runtime::LoadStore(*storage, options));
  MUSTER_RETURN_IF_ERROR(storage->Commit(store.TakeChanges()));
  store.MarkSaved();
  {
    const std::lock_guard lock(mutex_);
    if (stopping_) return absl::CancelledError();
    loading_.reset();
  }
  logged_role_ = absl::StrCat("this store is active, with ", Count(store.stats().jobs, "job"),
                              " from ", url_.ToString());
  is_active_ = true;
  shown_ = election_.view();
  hooks_.show(shown_);
  hooks_.activate(std::move(store), storage);
  Log(EventType::kStore, logged_role_);
  return absl::OkStatus();
}

void Failover::Show(const absl::Status& problem) {
  v1::Replication view = election_.view();
  if (!problem.ok()) {
    view.set_problem(Error(problem).OneLine());
    view.clear_active();
    view.clear_standbys();
  }
  // The notes of one outage vary from try to try, so only a new headline is logged.
  const std::string role =
      !problem.ok() ? Error(problem).headline()
                    : "this store is a standby, and the active store is " + view.active();
  if (!is_active_ && (!problem.ok() || !view.active().empty()) &&
      std::exchange(logged_role_, role) != role) {
    if (problem.ok()) {
      Log(EventType::kStore, role);
    } else {
      Log(EventType::kStoreProblem, view.problem());
    }
  }
  if (view.SerializeAsString() == shown_.SerializeAsString()) return;
  shown_ = std::move(view);
  hooks_.show(shown_);
}

}  // namespace muster
