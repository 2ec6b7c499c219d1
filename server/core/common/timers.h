// Things to do at a later time, on a clock that the caller supplies.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "absl/time/time.h"

namespace muster::core {

class Timers;

// Destroying or replacing a Timer cancels it, so its callback may safely refer to its owner.
class Timer {
 public:
  Timer() = default;
  Timer(Timer&& other) noexcept { *this = std::move(other); }
  Timer& operator=(Timer&& other) noexcept;
  ~Timer();

  // Whether it has yet to fire.
  bool pending() const;

 private:
  friend class Timers;
  using Key = std::pair<absl::Time, uint64_t>;

  Timers* timers_ = nullptr;
  Key key_;
};

// Must outlive its timers. Timers set for the same time fire in the order in which they were set.
class Timers {
 public:
  [[nodiscard]] Timer At(absl::Time time, std::function<void()> callback);

  // absl::InfiniteFuture() if nothing is set.
  absl::Time next() const;
  // Fires the earliest timer. Its callback may destroy it.
  void FireNext();

 private:
  friend class Timer;

  std::map<Timer::Key, std::function<void()>> queue_;
  uint64_t serial_ = 0;
};

}  // namespace muster::core
