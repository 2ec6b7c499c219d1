// What goes into the core, and what comes out.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "muster/v1/store.pb.h"
#include "server/core/common/event.h"
#include "server/core/common/rights.h"

namespace muster::core {

// One session stream or one unary call. The caller picks the numbers, and never reuses one.
using LinkId = uint64_t;

// A reply without its `id`, so that one copy can serve every member of a round.
using SharedReply = std::shared_ptr<const v1::Reply>;

struct Opened {
  LinkId link;
  Ip peer;
  // A unary link carries one request and gets one Send.
  bool unary;
  Rights rights = {};
  // As in PortTable. Empty if it is not known.
  std::string origin = {};
};
// Replaces what Opened said of a link that has yet to send a request.
struct LoggedIn {
  LinkId link;
  Rights rights;
  std::string origin;
};
struct Received {
  LinkId link;
  v1::Request request;
};
// Harmless for a link that the core has already hung up.
struct Closed {
  LinkId link;
};
// A connection that speaks PyTorch's wire, on a port that belongs to `job`. It ends with Closed.
struct TorchOpened {
  LinkId link;
  Ip peer;
  std::string job;
  // Unless this is set, it may use only the keys of an attempt whose prefix it knows.
  bool admitted_to_job = true;
};

// Whatever bytes have come, or none after a TorchOutput with `more`.
struct TorchInput {
  LinkId link;
  std::string bytes;
};

// A launcher is about to start workers: hang up on all PyTorch's clients, and empty `job`.
struct RenewWorkers {
  std::string job;
};

// The processes that it started, by rank.
struct ExpectWorkers {
  std::string job;
  std::vector<v1::Process> workers;
};

// The answer to PortWanted.
struct PortGranted {
  LinkId link;
  uint64_t request_id;
  std::string job;
  absl::StatusOr<uint16_t> port;
};

// Time has passed.
struct Tick {};
// The store is about to stop: tell everyone who waits, unless they can resume when it is back.
struct Shutdown {};

using Command = std::variant<Opened, LoggedIn, Received, Closed, TorchOpened, TorchInput,
                             RenewWorkers, ExpectWorkers, PortGranted, Tick, Shutdown>;

struct Send {
  LinkId link;
  uint64_t request_id;
  SharedReply reply;
};
// Close the link once what was sent on it has gone out.
struct HangUp {
  LinkId link;
};
struct TorchOutput {
  LinkId link;
  std::string bytes;
  // Requests are waiting: once the bytes have gone out, send an empty TorchInput.
  bool more;
};

// What the traffic of PyTorch's clients shows. It is empty once the last finding no longer holds.
struct TorchFinding {
  v1::Problem problem;
};

// Open a port for the job's PyTorch clients.
struct PortWanted {
  LinkId link;
  uint64_t request_id;
  std::string job;
};

using Effect = std::variant<Send, HangUp, TorchOutput, TorchFinding, PortWanted, Event>;
using Effects = std::vector<Effect>;

}  // namespace muster::core
