// What every part of the core shares: the time, the timers, and the effects gathered so far.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "server/core/commands.h"
#include "server/core/options.h"
#include "server/core/timers.h"

namespace muster::core {

struct Context {
  Context(Options store_options, absl::Time start)
      : options(std::move(store_options)), now(start), random(options.seed) {}

  [[nodiscard]] Timer After(absl::Duration delay, std::function<void()> callback) {
    return timers.At(now + delay, std::move(callback));
  }
  void Info(std::string text) { effects.emplace_back(Log{Log::Level::kInfo, std::move(text)}); }
  void Warn(std::string text) { effects.emplace_back(Log{Log::Level::kWarning, std::move(text)}); }
  // Logs the message and the notes as one line.
  void Warn(const v1::Problem& problem) {
    std::string text = problem.message();
    for (const std::string& note : problem.notes()) text += "; " + note;
    Warn(std::move(text));
  }

  const Options options;
  absl::Time now;
  std::mt19937_64 random;
  Timers timers;
  Effects effects;
  // Notes on other jobs whose roll calls could be the rest of this one's.
  std::function<std::vector<std::string>(const std::string& job, const v1::World&)> near_misses;
};

}  // namespace muster::core
