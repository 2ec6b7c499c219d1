// The process between a launcher and its workers, which leaves none of their descendants behind.
//
// It is a subreaper, so orphans become its children however they detach. When its socket to the
// launcher closes, as on kill -9, it kills them all.
#pragma once

#include <cstdint>

namespace muster::launcher {

// The hidden subcommand that runs a keeper.
inline constexpr const char* kKeeperCommand = "keep-workers";
// A socket of packets. Each one from the launcher is a byte: a signal for the workers, or kFinish.
inline constexpr int kKeeperSocket = 3;
// A file that holds KeeperOrders. The workers' streams are on the descriptors after it.
inline constexpr int kKeeperOrders = 4;
// The workers have exited: give what they left behind a moment, then kill it.
inline constexpr uint8_t kFinish = 0;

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

// Kills every descendant of this process, which must be a subreaper.
void KillDescendants();

}  // namespace muster::launcher
