// The process between a launcher and its workers. It exits once it has no descendant left.
//
// It is a subreaper, so orphans become its children however they detach. When its socket to the
// launcher closes, as on kill -9, it kills them all, unless the launcher has sent kRelease.
#pragma once

#include <cstdint>

namespace muster::launcher {

// The hidden subcommand that runs a keeper.
inline constexpr const char* kKeeperCommand = "keep-workers";
// A socket of packets. Each one from the launcher is a byte: a signal for the workers, or one of
// the orders below.
inline constexpr int kKeeperSocket = 3;
// A file that holds KeeperOrders. The workers' streams are on the descriptors after it.
inline constexpr int kKeeperOrders = 4;
// Kill every descendant, and exit.
inline constexpr uint8_t kKillAll = 0;
// Send SIGTERM to each process group of descendants that has not had it yet.
inline constexpr uint8_t kTerminateAll = 254;
// Let the descendants run on. The packets that follow are routes (route_transfer.h), whose output
// the keeper passes on until their writers have closed them.
inline constexpr uint8_t kRelease = 255;

// A packet from the keeper. Every worker gets a kStarted, or none at all after one fails to start.
struct KeeperNews {
  enum class Kind { kStarted, kExited };
  Kind kind;
  int local_rank;
  // The pid, or waitpid()'s status.
  int value;
};

// Returns the process's exit code.
int RunKeeper();

}  // namespace muster::launcher
