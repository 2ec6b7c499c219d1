#include "bench/load/client_group.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "bench/fatal_error.h"
#include "bench/tcpstore_encoding.h"

namespace muster::bench {
namespace {

// The size of NCCL's ID, and of every other small value here.
constexpr size_t kIdBytes = 128;
constexpr int kAddsPerBatch = 1000;
// Starting thousands of clients takes seconds, so the event loop runs after each batch of this
// many. Those that have already started must go on answering pings.
constexpr int kStartsPerPoll = 1024;

// Returns a value of `bytes` bytes that begins with `number`, and differs for each number.
std::string ValueFor(uint32_t number, size_t bytes) {
  Require(bytes >= sizeof number, "a value needs room for its number");
  std::string value(bytes, '\0');
  std::minstd_rand random(number + 1);
  for (char& byte : value) byte = static_cast<char>(random());
  std::memcpy(value.data(), &number, sizeof number);
  return value;
}

// Returns an address as gloo writes it: the host's name, a socket address, and a number for each
// rank.
std::string GlooAddress(int rank, int ranks) {
  std::string address;
  AppendBlob(address, absl::StrCat("node", rank / 8));
  AppendBlob(address, ValueFor(static_cast<uint32_t>(rank), 136));
  return address + std::string(8 * static_cast<size_t>(ranks), '\0');
}

using KeyCall = Task (SimulatedClient::*)(const std::string& key, const std::string& value);

Task ForOwnKeys(SimulatedClient& client, KeyCall call, int index, int count) {
  for (int number = index * count; number < (index + 1) * count; ++number) {
    const std::string key = absl::StrCat("key/", number);
    const std::string value = ValueFor(static_cast<uint32_t>(number), kIdBytes);
    // GCC 15 crashes on `.*` here.
    co_await std::invoke(call, client, key, value);
  }
}

}  // namespace

ClientGroup::ClientGroup(Target& target, const World& world) : target_(target), world_(world) {
  for (int index = 0; index < world.clients; ++index) {
    clients_.push_back(target.NewClient(world, index));
  }
}

void ClientGroup::RunOnAllClients(const std::function<Task(SimulatedClient&, int index)>& run) {
  const absl::Time deadline = Now() + kHangTimeout;
  std::vector<Task> tasks;
  tasks.reserve(clients_.size());
  for (int index = 0; const auto& client : clients_) {
    tasks.push_back(run(*client, index++));
    if (index % kStartsPerPoll != 0) continue;
    while (Now() < deadline && target_.Poll(absl::InfinitePast())) {
    }
  }
  for (const Task& task : tasks) {
    while (!task.done()) {
      if (Now() > deadline) {
        Die(absl::StrCat("only ", std::ranges::count_if(tasks, &Task::done), " of ", tasks.size(),
                         " clients finished within ", DescribeDuration(kHangTimeout)));
      }
      target_.Poll(deadline);
    }
  }
}

// The last client enters only after all the others have entered and it has made a round trip. That
// gives a barrier which releases early the time to do so, and be caught.
Task ClientGroup::Barrier(int index, size_t round) {
  SimulatedClient& client = *clients_[static_cast<size_t>(index)];
  Round& state = rounds_[round];
  const int last = world_.clients - 1;
  if (index == last && last > 0) {
    co_await state.others_entered.Next();
    co_await client.RoundTrip();
  }
  ++state.entered;
  Task passing = client.Barrier(static_cast<int>(round));
  if (state.entered == last) state.others_entered.Raise();
  co_await std::move(passing);
  Require(state.entered == world_.clients || !target_.barriers_block(), "a barrier released early");
}

void ClientGroup::Connect() {
  RunOnAllClients([](SimulatedClient& client, int /*index*/) { return client.Connect(); });
}

void ClientGroup::Start() {
  const std::string id = ValueFor(std::random_device()(), kIdBytes);
  const size_t round = rounds_.size();
  rounds_.emplace_back();
  RunOnAllClients([&](SimulatedClient& client, int index) -> Task {
    co_await client.Connect();
    co_await client.Join();
    co_await client.ShareId(id);
    co_await Barrier(index, round);
  });
}

void ClientGroup::Barriers(int count) {
  const size_t first = rounds_.size();
  rounds_.resize(first + static_cast<size_t>(count));
  RunOnAllClients([&](SimulatedClient& /*client*/, int index) -> Task {
    for (size_t round = first; round < rounds_.size(); ++round) co_await Barrier(index, round);
  });
}

void ClientGroup::AllGather(size_t value_bytes) {
  std::vector<std::string> values(static_cast<size_t>(world_.ranks()));
  for (uint32_t rank = 0; std::string & value : values) value = ValueFor(rank++, value_bytes);
  RunOnAllClients([&](SimulatedClient& client, int /*index*/) { return client.AllGather(values); });
}

void ClientGroup::ExchangeAddresses() {
  std::vector<std::string> addresses(clients_.size());
  for (int rank = 0; std::string & each : addresses) each = GlooAddress(rank++, world_.clients);
  RunOnAllClients(
      [&](SimulatedClient& client, int /*index*/) { return client.ExchangeAddresses(addresses); });
}

void ClientGroup::Add(int count) {
  RunOnAllClients([count](SimulatedClient& client, int /*index*/) -> Task {
    for (int done = 0; done < count; done += kAddsPerBatch) {
      const int batch = std::min(kAddsPerBatch, count - done);
      co_await client.AddMany(done, batch);
    }
  });
}

void ClientGroup::Write(int count) {
  RunOnAllClients([count](SimulatedClient& client, int index) {
    return ForOwnKeys(client, &SimulatedClient::Write, index, count);
  });
}

void ClientGroup::ReadBack(int count) {
  RunOnAllClients([count](SimulatedClient& client, int index) {
    return ForOwnKeys(client, &SimulatedClient::ReadBack, index, count);
  });
}

void ClientGroup::RoundTrip() {
  RunOnAllClients([](SimulatedClient& client, int /*index*/) { return client.RoundTrip(); });
}

void ClientGroup::Each(Task (SimulatedClient::*call)(int), int count) {
  RunOnAllClients(
      [call, count](SimulatedClient& client, int /*index*/) { return (client.*call)(count); });
}

void ClientGroup::Idle(absl::Duration duration) {
  for (const absl::Time end = Now() + duration; Now() < end;) target_.Poll(end);
}

absl::Duration ClientGroup::TimeOut(absl::Duration timeout) {
  const absl::Time due = Now() + timeout;
  RunOnAllClients([&](SimulatedClient& client, int index) -> Task {
    if (index < world_.clients - 1) co_await client.TimeOut(timeout);
  });
  return Now() - due;
}

}  // namespace muster::bench
