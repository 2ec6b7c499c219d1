// The keeper is the process between a launcher and its workers. It starts the workers, reports
// their exits and forwards signals to them, and it exits once it has no descendant left.
//
// It is a subreaper, so orphans become its children however they detach. When its socket to the
// launcher closes, as when the launcher gets kill -9, it kills them all, unless the launcher has
// sent kRelease.
//
// This header holds the protocol between the two. WorkerProcesses starts and owns the keeper, whose
// main thread calls RunKeeper().
#pragma once

#include <cstdint>

namespace muster::launcher {

// The hidden subcommand that runs a keeper.
inline constexpr const char* kKeeperCommand = "keep-workers";
// The keeper's descriptor for its SOCK_SEQPACKET socket to the launcher. Each packet from the
// launcher is one control byte: the number of a signal for the workers, or one of the three
// constants below.
inline constexpr int kKeeperSocketFd = 3;
// The keeper's descriptor for a file that holds a SpawnRequest. The workers' streams are on the
// descriptors after it.
inline constexpr int kSpawnRequestFd = 4;
// Kill every descendant, and exit.
inline constexpr uint8_t kKillAll = 0;
// Send SIGTERM to each process group of descendants that has not had it yet.
inline constexpr uint8_t kTerminateAll = 254;
// Let the descendants run on. Each packet that follows is an OutputRoute (see output_fd_passing.h),
// whose output the keeper forwards until its writers have closed it.
inline constexpr uint8_t kRelease = 255;

// A packet from the keeper to the launcher. A kStarted for every worker comes before any kExited.
// If a worker cannot be started, no more events are sent.
struct WorkerEvent {
  enum class Kind { kStarted, kExited };
  Kind kind;
  int local_rank;
  // The worker's pid for kStarted, or its status from waitpid() for kExited.
  int value;
};

// Runs the keeper, and returns its exit code.
int RunKeeper();

}  // namespace muster::launcher
