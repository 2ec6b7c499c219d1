#include "server/runtime/engine.h"

#include "base/time.h"

namespace muster::runtime {
namespace {

// Clients that retry and port scanners would flood the log. So each distinct problem of a caller is
// logged once in a window, and a window takes only so many.
constexpr absl::Duration kCallerProblemWindow = absl::Minutes(1);
constexpr size_t kCallerProblemsPerWindowMax = 20;

}  // namespace

Engine::Engine(EventLoop& loop, core::Store store, std::shared_ptr<Storage> storage, Hooks hooks)
    : store_(std::move(store)),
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
      held_(/*is_fenced=*/false, store_.saved_commit().number()),
      commit_alarm_(loop, [this] { Commit(); }),
      fence_alarm_(loop, [this] { CheckFence(); }),
      delay_alarm_(loop, [this] { CheckDelay(); }),
      space_alarm_(loop, [this] { CheckSpace(); }),
      clean_alarm_(loop,
                   [this] {
                     is_cleaning_ = false;
                     ScheduleStorageWork();
                   }),
      write_thread_(loop),
      fence_thread_(loop) {
  UseStorage(std::move(storage));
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
  if (space_ == Space::kFailed || (is_stopping_ && storage_ != nullptr)) return;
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
  ScheduleStorageWork();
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
  if (effects.empty()) return;
  const uint64_t commit = space_ == Space::kNone ? 0 : store_.commit_for_last_effects();
  if (storage_ == nullptr || !held_.MaybeHold(effects, commit, now)) PerformAll(std::move(effects));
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

void Engine::Shutdown(std::function<void()> on_stopped) {
  busy_ = true;
  for (Outbox* outbox : {&grpc_outbox_, &tcp_store_outbox_}) {
    outbox->DeliverAll();
    outbox->set_request_slice(nullptr);
  }
  busy_ = false;
  Submit(core::Shutdown{});
  is_stopping_ = true;
  on_stopped_ = std::move(on_stopped);
  // This is tried even without space, in case some has been freed.
  Commit();
}

}  // namespace muster::runtime
