// Runs callbacks at a later time, on a clock that the caller supplies.
//
// The Context owns the Timers queue, which must outlive every Timer. Each Timer is owned by the
// object that its callback refers to. Only the thread that calls the Store may use it.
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

// Timers that are set for the same time fire in the order in which they were set.
class Timers {
 public:
  [[nodiscard]] Timer At(absl::Time time, std::function<void()> callback);

  // Returns when the earliest timer is due, or absl::InfiniteFuture() if none is set.
  absl::Time next() const;
  // Fires the earliest timer. Its callback may destroy that Timer.
  void FireNext();

 private:
  friend class Timer;

  std::map<Timer::Key, std::function<void()>> queue_;
  uint64_t serial_ = 0;
};

}  // namespace muster::core
