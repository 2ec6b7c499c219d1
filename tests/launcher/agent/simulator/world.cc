#include "tests/launcher/agent/simulator/world.h"

#include <algorithm>
#include <utility>

namespace muster::sim {
namespace {

// 2027-01-01 00:00:00 UTC.
constexpr absl::Time kStart = absl::FromUnixSeconds(1'798'761'600);

}  // namespace

absl::Time Host::Clock(absl::Duration elapsed) const {
  const auto microseconds = static_cast<double>(absl::ToInt64Microseconds(elapsed));
  return kStart + clock_offset +
         absl::Microseconds(static_cast<int64_t>(microseconds * clock_rate));
}

absl::Duration Host::Elapsed(absl::Time clock) const {
  const double microseconds = absl::ToDoubleMicroseconds(clock - kStart - clock_offset);
  return absl::Microseconds(static_cast<int64_t>(microseconds / clock_rate) + 2);
}

absl::Duration World::Between(absl::Duration shortest, absl::Duration longest) {
  if (!is_random_) return shortest;
  const auto span = static_cast<uint64_t>(absl::ToInt64Microseconds(longest - shortest));
  return shortest + absl::Microseconds(static_cast<int64_t>(Random(span + 1)));
}

void World::After(absl::Duration delay, Task task) {
  const absl::Duration time = now_ + std::max(delay, absl::ZeroDuration());
  queue_.push({absl::ToInt64Microseconds(time), ++serial_, nullptr, std::move(task)});
}

void World::After(absl::Duration delay, Process& process, Task task) {
  const absl::Duration time = now_ + std::max(delay, absl::ZeroDuration());
  queue_.push({absl::ToInt64Microseconds(time), ++serial_, &process, std::move(task)});
}

void World::Run(Process& process, Task task) {
  if (!process.alive || process.host->down) return;
  if (process.paused || process.host->paused || !process.held.empty())
    return process.held.push_back(std::move(task));
  task();
}

void World::Wake(Process& process) {
  if (process.paused || process.host->paused) return;
  for (Task& task : std::exchange(process.held, {})) Run(process, std::move(task));
}

bool World::Step(absl::Duration until) {
  if (queue_.empty() || queue_.top().microseconds > absl::ToInt64Microseconds(until)) {
    now_ = std::max(now_, until);
    return false;
  }
  now_ = absl::Microseconds(queue_.top().microseconds);
  Process* const process = queue_.top().process;
  Task task = std::move(queue_.top().task);
  queue_.pop();
  process != nullptr ? Run(*process, std::move(task)) : task();
  return true;
}

bool World::Reaches(const Host& from, const Host& to) const {
  if (from.down || to.down || from.paused || to.paused) return false;
  return &from == &to || (!from.isolated && !to.isolated && !cuts_.contains({&from, &to}));
}

void World::Send(const std::shared_ptr<Pipe>& pipe, size_t bytes, Task deliver,
                 absl::Duration extra_delay) {
  ++messages_;
  bytes_ += bytes;
  pipe->in_flight.push_back(std::move(deliver));
  pipe->last_arrival = std::max(pipe->last_arrival, now_ + Latency() + extra_delay);
  After(pipe->last_arrival - now_, [this, pipe] {
    ++pipe->arrived;
    if (!pipe->stalled) Drain(pipe);
  });
}

void World::Drain(const std::shared_ptr<Pipe>& pipe) {
  pipe->stalled = !Reaches(*pipe->from, *pipe->to->host);
  if (pipe->stalled) return stalled_.push_back(pipe);
  for (; pipe->arrived > 0; --pipe->arrived) {
    Task deliver = std::move(pipe->in_flight.front());
    pipe->in_flight.pop_front();
    Run(*pipe->to, [pipe, deliver = std::move(deliver)] {
      if (!pipe->closed) deliver();
    });
  }
}

void World::Retransmit() {
  for (const std::shared_ptr<Pipe>& pipe : std::exchange(stalled_, {}))
    After(Between(absl::Milliseconds(200), absl::Seconds(2)), [this, pipe] { Drain(pipe); });
}

}  // namespace muster::sim
