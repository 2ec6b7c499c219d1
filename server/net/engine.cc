#include "server/net/engine.h"

#include "base/time.h"

namespace muster::net {

Engine::Engine(EventLoop& loop, core::Options options, Hooks hooks)
    : store_(std::move(options), Now()), hooks_(std::move(hooks)), alarm_(loop, [this] {
        alarm_time_ = absl::InfiniteFuture();
        Submit(core::Tick{});
      }) {}

core::LinkId Engine::Register(Link& link) {
  links_[++last_link_] = &link;
  return last_link_;
}

void Engine::Close(core::LinkId link) {
  if (links_.erase(link) > 0) Submit(core::Closed{link});
}

void Engine::Submit(core::Command command) {
  commands_.push_back(std::move(command));
  if (commands_.size() > 1) return;
  for (; !commands_.empty(); commands_.pop_front()) {
    for (core::Effect& effect : store_.Apply(std::move(commands_.front()), Now())) {
      std::visit([this](auto& specific) { Perform(specific); }, effect);
    }
  }
  // An alarm that has become too early is left to ring, which costs less than moving it each time.
  if (const absl::Time next = store_.next_tick(); next < alarm_time_) {
    alarm_time_ = next;
    alarm_.Set(Until(next) + absl::Milliseconds(1));
  }
}

void Engine::Warn(std::string text) const {
  hooks_.log({core::Log::Level::kWarning, std::move(text)});
}

}  // namespace muster::net
