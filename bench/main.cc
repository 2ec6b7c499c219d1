// The C++ half of the benchmark, which bench/main.py starts. This file reads the command line, and
// runs one of the subcommands in subcommands.h.
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "base/console.h"
#include "base/error.h"
#include "base/this_host.h"
#include "bench/subcommands.h"

int main(int argc, char** argv) {
  namespace bench = muster::bench;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto port = [&words] { return static_cast<uint16_t>(std::stoi(words[1])); };
  const auto world = [&] {
    return bench::World{port(), words[2], std::stoi(words[3]), std::stoi(words[4])};
  };
  muster::RaiseFileLimit();
  if (words.size() == 5 && words[0] == "node") {
    bench::RunRendezvousNode(world());
    return 0;
  }
  if (words.size() == 2 && words[0] == "diagnose") {
    bench::TimeDiagnoses(static_cast<uint32_t>(std::stoul(words[1])));
    return 0;
  }
  // Debian's Abseil searches for deadlocks at every lock, which would slow the baseline servers and
  // the load driver.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (words.size() == 2 && words[0] == "epoll") bench::ServeMinimalTcpStore(port());
  if (words.size() == 2 && words[0] == "echo") bench::ServeGrpcEcho(port());
  if (words.size() == 6 && words[0] == "load") bench::RunLoadDriver(words[5], world());
  muster::PrintError(muster::UsageError("usage: bench epoll|echo PORT")
                         .Note("or: bench node PORT JOB NODES RANKS_EACH")
                         .Note("or: bench load PORT JOB CLIENTS RANKS_EACH SIDE")
                         .Note("or: bench diagnose RANKS")
                         .Hint("scripts/bench runs the benchmark"));
  return 2;
}
