// What can happen to an Agent. All are plain values.
//
// An event that answers an action carries that action's `id`, by which the agent ignores answers
// that it no longer wants.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/agent/peer.pb.h"
#include "muster/v1/store.pb.h"

namespace muster::launcher {

// The agent chooses the numbers of links that it dials, which are below this. Links that other
// launchers dial are numbered from here on.
inline constexpr uint64_t kFirstAcceptedLink = uint64_t{1} << 62;

// Time has passed. It is also the first event.
struct Tick {};
struct SignalReceived {
  int number;
  // False for a signal that is only passed on to the workers.
  bool stops;
};

struct StoreConnected {
  // The store does not know this launcher from an earlier connection.
  bool is_new_session;
  // The store runs in this launcher's process.
  bool is_hosted_here;
  // This node's addresses, and the one from which it reached the store unless that is loopback.
  std::vector<std::string> addresses;
  std::string local_address;
  // The store's address, as a user on this node would give it.
  std::string store_address;
  // How long a standby may take to replace this store. It is zero unless the store is on etcd.
  absl::Duration failover_time = absl::ZeroDuration();
};
// The connection has ended, and its calls will get no replies. This comes again whenever a try to
// connect fails. Any code but kUnavailable means that the store has refused this launcher.
struct StoreDisconnected {
  absl::Status reason;
};
// The reply to a CallStore, or a report of its progress.
struct StoreReplied {
  uint64_t id;
  v1::Reply reply;
};

struct WorkerStoreOpened {
  uint64_t id;
  absl::Status status;
  uint16_t port = 0;
  std::string identity = {};
};
// The workers' store has found a problem, such as a missing rank. It is empty if that is over.
struct WorkerStoreFinding {
  v1::Problem problem;
};
struct LeaderFound {
  uint64_t id;
  absl::StatusOr<std::string> address;
};

// A link that the agent dialled is open.
struct PeerConnected {
  uint64_t link;
};
// This is also how the agent first hears of a link that another launcher dialled.
struct PeerReceived {
  uint64_t link;
  std::string address;
  PeerMessage message;
};
struct PeerClosed {
  uint64_t link;
  // It never opened, because nothing listens on that port.
  bool refused = false;
};

// Under --preload, the workers are not started while the fork server is importing.
struct Preloading {
  // Such as "`torch`", or the empty string once it is ready or has been given up.
  std::string what;
};
struct WorkersStarted {
  absl::StatusOr<std::vector<int>> pids;
};
struct WorkerExited {
  enum class How {
    kSucceeded,
    kFailed,
    // It had been asked to stop, so even exit code 0 does not show that its work is done.
    kStopped,
  };
  bool has_failed() const { return how == How::kFailed; }
  // Whether its output suggests that it ended only because another rank did.
  bool is_secondary() const { return symptom != watch::Exit::NONE; }

  int local_rank;
  How how;
  // Names the worker, says how it exited and quotes its last lines.
  v1::Ending description = {};
  // These two are as in watch::Exit.
  watch::Exit::Symptom symptom = watch::Exit::NONE;
  bool by_own_signal = false;
  // It had made a process group, so the other ranks can show whether it is to blame.
  bool had_hook = false;
  // These two are as in watch::Exit too.
  int code = 0;
  uint32_t digest = 0;
};
// This comes a few times a second while workers run, unless --no-watch is given.
struct WorkersPolled {
  struct Sample {
    // These two are as in watch::HookSample. They are unset if the hook has not answered.
    std::optional<uint32_t> progress = std::nullopt;
    std::optional<bool> is_waiting = std::nullopt;
    // It, or one of its descendants, has just used the CPU, read or written.
    bool is_busy = false;
  };
  // In local-rank order.
  std::vector<Sample> samples;
};
// The reports lack what only the agent knows: the host, the exit and `idle_for`.
struct WorkersInspected {
  uint64_t id;
  std::vector<watch::RankReport> reports;
};
struct HookSteppedBack {
  int local_rank;
  std::string reason;
};
// The keeper is killing the workers, because their lease has run out.
struct LeaseRanOut {};
// The workers have exited, but processes that they started still run.
struct LeftoversFound {
  // A list such as "`aws` (pid 412)".
  std::string names;
};
// Nothing that the workers started runs any longer.
struct WorkersGone {};

struct NodeChecked {
  uint64_t id;
  // What is wrong with the node, in one line, or nullopt if it has passed. An error means that the
  // check could not be run.
  absl::StatusOr<std::optional<std::string>> fault;
};
struct OutputRead {
  v1::LogsAnswer answer;
};

using Event = std::variant<Tick, SignalReceived, StoreConnected, StoreDisconnected, StoreReplied,
                           WorkerStoreOpened, WorkerStoreFinding, LeaderFound, PeerConnected,
                           PeerReceived, PeerClosed, WorkersStarted, WorkerExited, WorkersPolled,
                           WorkersInspected, HookSteppedBack, LeaseRanOut, LeftoversFound,
                           WorkersGone, NodeChecked, OutputRead, Preloading>;

}  // namespace muster::launcher
