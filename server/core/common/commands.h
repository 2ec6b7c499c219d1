// The commands that go into the core, and the effects that come out. All are plain values.
//
// A link is one gRPC session stream, one unary call, or one TCP connection of a PyTorch client. A
// session can use several links, one after another.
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

// The core's caller picks these numbers, and never uses one twice.
using LinkId = uint64_t;

// A reply without its `id`, so that one copy can serve every member of a round.
using SharedReply = std::shared_ptr<const v1::Reply>;

// A gRPC call has begun.
struct Opened {
  LinkId link;
  Ip peer;
  // A unary link carries one request and gets one Send.
  bool unary;
  Rights rights = {};
  // The caller's IP address or local user, as PortTable defines it. It is empty if it is not known.
  std::string origin = {};
};
// The caller has proved that it has a token. This replaces what Opened said, and must come before
// the link's first request.
struct LoggedIn {
  LinkId link;
  Rights rights;
  std::string origin;
};
struct Received {
  LinkId link;
  v1::Request request;
};
// A link has ended. This is harmless for a link that the core has already hung up.
struct Closed {
  LinkId link;
};
// A client of PyTorch's TCPStore protocol has connected to the port of `job`.
struct TorchOpened {
  LinkId link;
  Ip peer;
  std::string job;
  // Unless this is set, it may use only the keys of an attempt whose prefix it knows.
  bool admitted_to_job = true;
};

// Bytes have come from a PyTorch client. They are empty when this follows a TorchOutput with
// `more`.
struct TorchInput {
  LinkId link;
  std::string bytes;
};

// A launcher is about to start workers. The core hangs up on all PyTorch clients, and empties
// `job`.
struct RenewWorkers {
  std::string job;
};

// Lists by rank the processes that the launchers have started, so that the core can name those that
// do not connect.
struct ExpectWorkers {
  std::string job;
  std::vector<v1::Process> workers;
};

// The store renews no lease and starts no attempt of launchers after `until`, unless this comes
// again. A store that another could take over from, as under `file://`, is sent this each time that
// it has checked that none has.
struct ConfirmAuthority {
  absl::Time until;
};

// The answer to PortWanted.
struct PortGranted {
  LinkId link;
  uint64_t request_id;
  std::string job;
  absl::StatusOr<uint16_t> port;
};

// Replies have waited this long for storage. Clients cannot answer what they have not been sent, so
// the store counts none as lost for a while.
struct RepliesDelayed {
  absl::Duration time;
};

// Time has passed.
struct Tick {};
// Does one slice of long work. Send this for as long as Store::has_sliced_work() is true.
struct Continue {};
// The store is about to stop. The core fails every waiting call, unless the store is durable and
// the caller can resume when it is back.
struct Shutdown {};

using Command = std::variant<Opened, LoggedIn, Received, Closed, TorchOpened, TorchInput,
                             RenewWorkers, ExpectWorkers, ConfirmAuthority, PortGranted,
                             RepliesDelayed, Tick, Continue, Shutdown>;

// Send a reply on a link.
struct Send {
  LinkId link;
  uint64_t request_id;
  SharedReply reply;
};
// Close the link once what was sent on it has gone out.
struct HangUp {
  LinkId link;
};
// Send bytes to a PyTorch client.
struct TorchOutput {
  LinkId link;
  std::string bytes;
  // If this is set, the client has more requests waiting. Send an empty TorchInput once the bytes
  // have gone out.
  bool more;
};

// A diagnosis from the traffic of PyTorch's clients, such as a missing rank. `problem` is empty
// when the last diagnosis no longer holds.
struct TorchFinding {
  v1::Problem problem;
};

// Open a port for the job's PyTorch clients, and answer with PortGranted.
struct PortWanted {
  LinkId link;
  uint64_t request_id;
  std::string job;
};

using Effect = std::variant<Send, HangUp, TorchOutput, TorchFinding, PortWanted, Event>;
using Effects = std::vector<Effect>;

}  // namespace muster::core
