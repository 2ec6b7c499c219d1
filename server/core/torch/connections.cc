#include "server/core/torch/connections.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "proto/describe.h"
#include "server/core/sorted_keys.h"

namespace muster::core::torch {
namespace {

// Requests are put aside once this much is to be sent, until it has gone out. So a client that
// stops reading costs this and one reply.
constexpr size_t kOutputBytesMax = size_t{256} << 10;

std::pair<std::string, uint32_t> Origin(const Peer& peer) {
  return {peer.process.addresses(0), peer.process.pid()};
}

}  // namespace

absl::Status NotAdmitted() {
  return Error(absl::StatusCode::kPermissionDenied,
               "PyTorch's TCPStore client cannot send a token, and this caller has not been "
               "admitted to the job of that port")
      .Hint(
          "at `muster serve`, run `eval \"$(muster env)\"` as that user on that host; the workers' "
          "store of `muster run` admits only the job's own nodes and user");
}

struct Connections::Connection {
  Connection(Peer its_peer, std::string its_job, Account& account)
      : peer(std::move(its_peer)), job(std::move(its_job)), input_bytes(account) {}

  Peer peer;
  std::string job;
  Charge input_bytes;
  Timer magic_deadline;
  bool admitted_to_job = true;
  bool has_sent_magic = false;
  // Null until it has sent the magic, or, if it is not admitted to the job, an attempt's key.
  Space* space = nullptr;
  bool in_attempt = false;
  Parser parser = {};
  // From the start of the first request that has not been handled.
  std::string input = {};
};

Connections::Connections(Context& context, JobTable& jobs) : context_(context), jobs_(jobs) {}

Connections::~Connections() {
  for (const LinkId link : SortedKeys(connections_)) Close(link);
}

void Connections::Open(const TorchOpened& opened) {
  v1::Process process;
  process.set_host(opened.peer.ToString());
  process.add_addresses(process.host());
  auto& connection = connections_[opened.link] = std::make_unique<Connection>(
      Peer{context_, opened.link, std::move(process)}, opened.job, context_.account);
  connection->admitted_to_job = opened.admitted_to_job;
  context_.AfterGrace(connection->magic_deadline, context_.options.limits.first_bytes,
                      [this, link = opened.link] { HangUp(link); });
}

void Connections::Receive(const TorchInput& input, const absl::Status& write_refusal) {
  const auto found = connections_.find(input.link);
  if (found == connections_.end()) return;
  Connection& connection = *found->second;
  Peer& peer = connection.peer;
  const bool buffered = !connection.input.empty();
  absl::string_view rest = buffered ? connection.input.append(input.bytes) : input.bytes;

  absl::Status status;
  peer.busy = true;
  while (status.ok() && peer.output.size() < kOutputBytesMax) {
    const Parser::Result result = connection.parser.Parse(rest);
    if (result == Parser::Result::kIncomplete) break;
    if (result == Parser::Result::kMalformed) {
      status = UsageError("it sent " + connection.parser.fault());
    } else {
      rest.remove_prefix(connection.parser.size());
      const Request& request = connection.parser.request();
      if (Writes(request.op) || request.op == Op::kDelete) status = write_refusal;
      if (status.ok()) status = Handle(connection, request);
    }
  }
  peer.busy = false;
  if (!buffered || rest.size() != connection.input.size()) std::string(rest).swap(connection.input);
  connection.input_bytes.Set(0);
  if (status.ok() && connection.input.size() > kSmallBytes) {
    status = context_.account.CheckRoom(connection.input.size());
    connection.input_bytes.Set(connection.input.size());
  }

  if (const bool more = peer.output.size() >= kOutputBytesMax; !peer.output.empty()) {
    context_.effects.emplace_back(TorchOutput{peer.link, std::exchange(peer.output, {}), more});
  }
  if (status.ok()) return;
  context_.Log(Event::Type::kCallerProblem, connection.job,
               absl::StrCat("closed the connection of a PyTorch client (", Describe(peer.process),
                            "): ", Error(status).OneLine()));
  connection.input.clear();
  HangUp(peer.link);
}

absl::Status Connections::Handle(Connection& connection, const Request& request) {
  if (!connection.has_sent_magic) {
    if (request.op != Op::kValidate || request.number != kMagic) {
      return UsageError("it began with the wrong magic number; muster needs torch 2.3 or later");
    }
    connection.magic_deadline = {};
    connection.has_sent_magic = true;
    if (!connection.admitted_to_job) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(starting_jobs_.Connect(connection.job));
    has_served_ = true;
    connection.space = &jobs_.Get(connection.job).torch().shared();
    connection.space->Connect(connection.peer);
    return absl::OkStatus();
  }
  if (request.op == Op::kPing && !connection.in_attempt) {
    connection.peer.process.set_pid(static_cast<uint32_t>(request.number));
  }
  if (!connection.in_attempt && !request.keys.empty()) {
    MUSTER_RETURN_IF_ERROR(Settle(connection, request.keys[0]));
  }
  if (connection.space != nullptr) return connection.space->Apply(connection.peer, request);
  if (request.op != Op::kPing) return NotAdmitted();
  AppendNumber(connection.peer.output, request.number, sizeof(uint32_t));
  return absl::OkStatus();
}

absl::Status Connections::Settle(Connection& connection, absl::string_view key) {
  Space* space = nullptr;
  if (const absl::string_view name = absl::StripPrefix(key, "/");
      absl::StartsWith(name, kAttemptPrefix)) {
    space = jobs_.FindTorchSpace(name.substr(0, name.find('/')));
    if (space == nullptr) return UsageError("it is left from an attempt that is over");
    settled_[Origin(connection.peer)] = connection.peer.link;
  } else if (key == kDumpKey && connection.peer.process.pid() != 0) {
    // PyTorch polls that key on a cloned connection, which only its origin ties to an attempt.
    const auto sibling = settled_.find(Origin(connection.peer));
    if (sibling != settled_.end()) space = connections_.at(sibling->second)->space;
  }
  if (space == nullptr) return absl::OkStatus();
  if (connection.space != nullptr) connection.space->Disconnect(connection.peer);
  connection.space = space;
  connection.in_attempt = true;
  space->Connect(connection.peer);
  return absl::OkStatus();
}

void Connections::Close(LinkId link) {
  const auto node = connections_.extract(link);
  if (!node) return;
  Connection& connection = *node.mapped();
  if (!connection.input.empty()) {
    context_.Log(Event::Type::kCallerProblem, connection.job,
                 absl::StrCat("a PyTorch client (", Describe(connection.peer.process),
                              ") hung up in the middle of a request"));
  }
  if (connection.space != nullptr) connection.space->Disconnect(connection.peer);
  if (Job* job = jobs_.Find(connection.job)) job->MarkUsed();
  if (const auto it = settled_.find(Origin(connection.peer));
      it != settled_.end() && it->second == link) {
    settled_.erase(it);
  }
}

void Connections::HangUp(LinkId link) {
  if (!connections_.contains(link)) return;
  Close(link);
  context_.effects.emplace_back(core::HangUp{link});
}

void Connections::HangUpAll() {
  for (const LinkId link : SortedKeys(connections_)) HangUp(link);
}

}  // namespace muster::core::torch
