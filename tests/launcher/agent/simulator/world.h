// A test double for time, hosts, processes and TCP. Everything happens on one thread, in an order
// that depends only on the seed.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <queue>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace muster::sim {

using Task = std::function<void()>;

struct Host {
  // These convert between the time since the simulation began and this host's clock.
  absl::Time Clock(absl::Duration elapsed) const;
  absl::Duration Elapsed(absl::Time clock) const;

  std::string name;
  std::string address;
  absl::Duration clock_offset = absl::ZeroDuration();
  double clock_rate = 1;
  // A host that is down or paused sends and answers nothing.
  bool down = false;
  bool paused = false;
  bool isolated = false;
  // A firewall refuses every call to its launcher.
  bool refuses_calls = false;
  // Its workers fail with this code, unless it is zero.
  int failure_code = 0;
  bool fails_checks = false;
};

struct Process {
  Host* host;
  bool alive = true;
  bool paused = false;
  // What has come for it while it or its host was paused.
  std::deque<Task> held = {};
};

// One direction of a TCP connection. What arrives is in order, and waits while the path is cut.
struct Pipe {
  Host* from;
  Process* to;
  // Once the receiver has closed its end, nothing more reaches it.
  bool closed = false;
  std::deque<Task> in_flight = {};
  size_t arrived = 0;
  absl::Duration last_arrival = absl::ZeroDuration();
  bool stalled = false;
};

class World {
 public:
  // With `is_random`, delays vary. Otherwise each is the shortest, which suits transcripts.
  World(uint64_t seed, bool is_random) : random_(seed), is_random_(is_random) {}

  absl::Duration now() const { return now_; }
  uint64_t Random(uint64_t count) { return random_() % count; }
  bool OneIn(uint64_t count) { return Random(count) == 0; }
  absl::Duration Between(absl::Duration shortest, absl::Duration longest);

  void After(absl::Duration delay, Task task);
  // Runs `task` unless `process` has died. If it is paused, the task waits until it resumes.
  void After(absl::Duration delay, Process& process, Task task);
  // Runs what was held for a process that is no longer paused.
  void Wake(Process& process);
  // Runs the next task, unless that is after `until`. Returns whether it did.
  bool Step(absl::Duration until);

  bool Reaches(const Host& from, const Host& to) const;
  bool Connects(const Host& a, const Host& b) const { return Reaches(a, b) && Reaches(b, a); }
  void Cut(const Host& from, const Host& to) { cuts_.emplace(&from, &to); }
  void HealCuts() { cuts_.clear(); }
  // Call this when a path may have come back.
  void Retransmit();
  // `bytes` is only counted.
  void Send(const std::shared_ptr<Pipe>& pipe, size_t bytes, Task deliver,
            absl::Duration extra_delay = absl::ZeroDuration());
  absl::Duration Latency() { return Between(absl::Microseconds(500), absl::Milliseconds(20)); }

  uint64_t messages() const { return messages_; }
  uint64_t bytes() const { return bytes_; }

 private:
  struct Entry {
    int64_t microseconds;
    uint64_t serial;
    Process* process;
    mutable Task task;
    bool operator>(const Entry& other) const {
      return std::pair(microseconds, serial) > std::pair(other.microseconds, other.serial);
    }
  };

  static void Run(Process& process, Task task);
  void Drain(const std::shared_ptr<Pipe>& pipe);

  std::mt19937_64 random_;
  const bool is_random_;
  absl::Duration now_;
  uint64_t serial_ = 0;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
  std::set<std::pair<const Host*, const Host*>> cuts_;
  std::vector<std::shared_ptr<Pipe>> stalled_;
  uint64_t messages_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace muster::sim
