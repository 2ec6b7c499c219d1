#include "bench/load/crowd.h"

#include <algorithm>
#include <functional>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "bench/torch_ops.h"

namespace muster::bench {
namespace {

// The size of NCCL's ID, and of every other small value here.
constexpr size_t kIdBytes = 128;
constexpr int kAddsPerBatch = 1000;
// Starting thousands takes seconds, in which those already started must go on answering pings.
constexpr int kStartsPerPoll = 1024;

// As gloo writes it: the host's name, a socket address, and a number for each rank.
std::string GlooAddress(int rank, int ranks) {
  std::string address;
  AppendBlob(address, absl::StrCat("node", rank / 8));
  AppendBlob(address, ValueFor(static_cast<uint32_t>(rank), 136));
  return address + std::string(8 * static_cast<size_t>(ranks), '\0');
}

using KeyCall = Task (Player::*)(const std::string& key, const std::string& value);

Task ForOwnKeys(Player& player, KeyCall call, int index, int count) {
  for (int number = index * count; number < (index + 1) * count; ++number) {
    const std::string key = absl::StrCat("key/", number);
    const std::string value = ValueFor(static_cast<uint32_t>(number), kIdBytes);
    // GCC 15 crashes on `.*` here.
    co_await std::invoke(call, player, key, value);
  }
}

}  // namespace

Crowd::Crowd(Side& side, const World& world) : side_(side), world_(world) {
  for (int index = 0; index < world.clients; ++index) {
    players_.push_back(side.NewPlayer(world, index));
  }
}

void Crowd::Everyone(const std::function<Task(Player&, int index)>& play) {
  const absl::Time deadline = Now() + kPatience;
  std::vector<Task> tasks;
  tasks.reserve(players_.size());
  for (int index = 0; const auto& player : players_) {
    tasks.push_back(play(*player, index++));
    if (index % kStartsPerPoll != 0) continue;
    while (Now() < deadline && side_.Poll(absl::InfinitePast())) {
    }
  }
  for (const Task& task : tasks) {
    while (!task.done()) {
      if (Now() > deadline) {
        Die(absl::StrCat("only ", std::ranges::count_if(tasks, &Task::done), " of ", tasks.size(),
                         " clients finished within ", DescribeDuration(kPatience)));
      }
      side_.Poll(deadline);
    }
  }
}

// The last client holds back until the others have entered and it has made a round trip, which
// gives a barrier that releases early the time to show it.
Task Crowd::Barrier(int index, size_t round) {
  Player& player = *players_[static_cast<size_t>(index)];
  Round& state = rounds_[round];
  const int last = world_.clients - 1;
  if (index == last && last > 0) {
    co_await state.all_but_last.Next();
    co_await player.RoundTrip();
  }
  ++state.entered;
  Task passing = player.Barrier(static_cast<int>(round));
  if (state.entered == last) state.all_but_last.Raise();
  co_await std::move(passing);
  Require(state.entered == world_.clients || !side_.holds_back(), "a barrier released early");
}

void Crowd::Connect() {
  Everyone([](Player& player, int /*index*/) { return player.Connect(); });
}

void Crowd::Start() {
  const std::string id = ValueFor(std::random_device()(), kIdBytes);
  const size_t round = rounds_.size();
  rounds_.emplace_back();
  Everyone([&](Player& player, int index) -> Task {
    co_await player.Connect();
    co_await player.Join();
    co_await player.ShareId(id);
    co_await Barrier(index, round);
  });
}

void Crowd::Barriers(int count) {
  const size_t first = rounds_.size();
  rounds_.resize(first + static_cast<size_t>(count));
  Everyone([&](Player& /*player*/, int index) -> Task {
    for (size_t round = first; round < rounds_.size(); ++round) co_await Barrier(index, round);
  });
}

void Crowd::AllGather(size_t value_bytes) {
  std::vector<std::string> values(static_cast<size_t>(world_.ranks()));
  for (uint32_t rank = 0; std::string & value : values) value = ValueFor(rank++, value_bytes);
  Everyone([&](Player& player, int /*index*/) { return player.AllGather(values); });
}

void Crowd::SwapAddresses() {
  std::vector<std::string> addresses(players_.size());
  for (int rank = 0; std::string & each : addresses) each = GlooAddress(rank++, world_.clients);
  Everyone([&](Player& player, int /*index*/) { return player.SwapAddresses(addresses); });
}

void Crowd::Add(int count) {
  Everyone([count](Player& player, int /*index*/) -> Task {
    for (int done = 0; done < count; done += kAddsPerBatch) {
      const int batch = std::min(kAddsPerBatch, count - done);
      co_await player.AddMany(done, batch);
    }
  });
}

void Crowd::Write(int count) {
  Everyone([count](Player& player, int index) {
    return ForOwnKeys(player, &Player::Write, index, count);
  });
}

void Crowd::ReadBack(int count) {
  Everyone([count](Player& player, int index) {
    return ForOwnKeys(player, &Player::ReadBack, index, count);
  });
}

void Crowd::RoundTrip() {
  Everyone([](Player& player, int /*index*/) { return player.RoundTrip(); });
}

void Crowd::Idle(absl::Duration duration) {
  for (const absl::Time end = Now() + duration; Now() < end;) side_.Poll(end);
}

absl::Duration Crowd::TimeOut(absl::Duration timeout) {
  const absl::Time due = Now() + timeout;
  Everyone([&](Player& player, int index) -> Task {
    if (index < world_.clients - 1) co_await player.TimeOut(timeout);
  });
  return Now() - due;
}

}  // namespace muster::bench
