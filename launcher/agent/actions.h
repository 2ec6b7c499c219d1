// What an Agent asks its caller to do, in order. All are plain values. None may block the caller.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "launcher/agent/peer.pb.h"
#include "muster/v1/store.pb.h"

namespace muster::launcher {

struct Print {
  enum class Kind { kInfo, kWaiting, kWarning };
  Kind kind;
  std::string text;
};

// Send a request on the current connection. It is dropped if that ends first.
struct CallStore {
  uint64_t id;
  v1::Request request;
  // When the request's timeout runs out.
  absl::Time deadline;
};
// Close the session, and open one for this job.
struct SwitchJob {
  std::string job;
};

// Start the workers' TCPStore, and answer with WorkerStoreOpened.
struct OpenWorkerStore {
  uint64_t id;
  bool on_loopback;
  // The hosts that may ask the store who it is.
  std::vector<std::string> addresses;
};
// Empty the workers' store, and let these hosts, and these users of this host, use it.
struct AdmitWorkers {
  std::vector<std::string> addresses;
  std::vector<uint32_t> users;
};
// Tell the workers' store which processes were started, in rank order.
struct ExpectWorkers {
  std::vector<v1::Process> workers;
};
struct CloseWorkerStore {};
// Try all of the leader's addresses, and answer with LeaderFound within a few seconds.
struct FindLeader {
  uint64_t id;
  v1::LeaderInfo leader;
  // Whether the workers' store must answer. Otherwise it is enough that the peer port is open.
  bool needs_worker_store;
  // As in StoreConnected.
  std::string store_address;
  std::string local_address;
};

// Answer with PeerConnected or PeerClosed, unless the link is closed first.
struct DialPeer {
  uint64_t link;
  std::string address;
  uint16_t port;
};
struct SendToPeer {
  uint64_t link;
  PeerMessage message;
};
// No event follows for this link.
struct ClosePeer {
  uint64_t link;
};

// Answer with WorkersStarted. If that has pids, each worker's WorkerExited follows, and then
// WorkersGone.
struct StartWorkers {
  v1::AttemptInfo attempt;
  v1::NodeReport::Place place;
  StartInfo start;
  uint16_t master_port;
  // The keeper kills the workers at this time, unless they have all succeeded.
  absl::Time lease_end;
  // If the launcher dies, the keeper kills the workers and sends the store the first of these, or
  // the second if they had all succeeded. Neither is set if the store dies with the launcher.
  std::optional<v1::NodeReport> report_if_stopped;
  std::optional<v1::NodeReport> report_if_finished;
};
// Answer with WorkersInspected, within kSurveyTime. It may follow WorkersGone.
struct InspectWorkers {
  Question question;
};
struct ExtendLease {
  absl::Time lease_end;
};
struct SignalWorkers {
  int number;
  bool stops;
};
// Kill the workers and everything that they started.
struct KillWorkers {};
// Send SIGTERM to the processes that the workers left running.
struct TerminateLeftovers {};
// Let those processes outlive the launcher.
struct ReleaseLeftovers {};

// Check this node by itself, and answer with NodeChecked. No workers run meanwhile.
struct CheckNode {
  uint64_t id;
};
// End the check that is under way. No event follows for it.
struct CancelCheck {};
// Answer with OutputRead.
struct ReadOutput {
  v1::LogsQuestion question;
};

// The agent's last action. The caller sends what is queued on the links, and exits with `status`.
struct Exit {
  absl::Status status;
  // Set if an attempt failed, for torchrun's error file.
  std::optional<std::string> cause = std::nullopt;
  // The worker of this node whose failure that is.
  std::optional<int> failed_local_rank = std::nullopt;
  // The job goes on without this node, which must first host the store until the job is over.
  bool keep_hosting = false;
  // These two are for --result: what has ended the job for this node, and the run's latest attempt.
  std::optional<v1::Ending> ending = std::nullopt;
  std::optional<v1::AttemptInfo> attempt = std::nullopt;
  std::string job = {};
};

using Action =
    std::variant<Print, CallStore, SwitchJob, OpenWorkerStore, AdmitWorkers, ExpectWorkers,
                 CloseWorkerStore, FindLeader, DialPeer, SendToPeer, ClosePeer, StartWorkers,
                 InspectWorkers, ExtendLease, SignalWorkers, KillWorkers, TerminateLeftovers,
                 ReleaseLeftovers, CheckNode, CancelCheck, ReadOutput, Exit>;
using Actions = std::vector<Action>;

}  // namespace muster::launcher
