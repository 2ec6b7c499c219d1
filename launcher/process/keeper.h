// The keeper is the process between a launcher and its workers. It starts the workers, reports
// their exits and forwards signals to them, and it exits once it has no descendant left.
//
// It is a subreaper, so orphans become its children however they detach. It kills them all when
// their lease ends, even if the launcher is paused. It also kills them when its socket to the
// launcher closes, as when the launcher gets kill -9, and then tells the store that they are gone.
//
// This header holds the protocol between the two. WorkerProcesses starts and owns the keeper, whose
// main thread calls RunKeeper().
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/system/child_process.h"
#include "launcher/process/keeper.pb.h"

namespace muster::launcher {

// The hidden subcommand that runs a keeper.
inline constexpr const char* kKeeperCommand = "keep-workers";
// The keeper's descriptor for its SOCK_SEQPACKET socket to the launcher.
inline constexpr int kKeeperSocketFd = 3;
// The keeper's descriptor for a file that holds a SpawnRequest. The descriptors that the request
// names come after it.
inline constexpr int kSpawnRequestFd = 4;

// A packet from the launcher to the keeper.
struct KeeperCommand {
  enum class Kind : int64_t {
    // Send the workers signal number `value`. kStop also says that their work ends here.
    kSignal,
    kStop,
    // Move the end of the lease to `value`, which is from ToKeeperTime().
    kExtendLease,
    // Kill every descendant, and exit.
    kKillAll,
    // Send SIGTERM to each process group of descendants that has not had it yet.
    kTerminateAll,
    // Let the descendants run on. Each packet that follows is an OutputRoute (see
    // output_fd_passing.h), whose output the keeper forwards until its writers have closed it.
    kRelease,
    // The answer to kForked.
    kAdopt,
  };
  Kind kind;
  int64_t value = 0;
};

// A packet from the keeper to the launcher. A kStarted for every worker comes first. If a worker
// cannot be started, a kNotStarted follows instead, and then a packet that says why.
struct KeeperEvent {
  enum class Kind {
    // A keeper that the fork server has made sends this first, with its own pid. Its workers wait
    // until the launcher has answered, and are killed if it has stopped waiting for them.
    kForked,
    kStarted,
    kNotStarted,
    kExited,
    // The worker exited after it had been asked to stop.
    kStopped,
    // The keeper is about to kill the workers, and reports no more exits.
    kLeaseEnded,
  };
  Kind kind;
  int local_rank = 0;
  // The worker's pid for kStarted, and otherwise its status from waitpid().
  int value = 0;
};

// Converts a time of Now() to nanoseconds of the monotonic clock, which both processes share.
int64_t ToKeeperTime(absl::Time time);

// Returns the number under which a worker has the pipe of KillGroupWhenClosed().
int KillPipeFd(uint64_t file_limit);

// Returns a worker's command line, and its changes to the keeper's environment.
ChildOptions OptionsOfWorker(const SpawnRequest::Worker& worker);

// Runs the keeper, and returns its exit code. If the fork server has made the workers already,
// `forked_workers` has the pid of each, and the two descriptors of its pipe.
int RunKeeper(const std::vector<std::string>& forked_workers);

}  // namespace muster::launcher
