#include "server/core/torch/connections.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "proto/describe.h"
#include "server/core/common/sorted_keys.h"

namespace muster::core::torch {
namespace {

// Once this much output is pending, further requests wait until it has been sent. So a client that
// stops reading costs this much memory and one more reply.
constexpr size_t kOutputBytesMax = size_t{256} << 10;

std::pair<std::string, uint32_t> Origin(const Client& client) {
  return {client.process.addresses(0), client.process.pid()};
}

}  // namespace

absl::Status NotAdmitted() {
  return Error(absl::StatusCode::kPermissionDenied,
               "PyTorch's TCPStore client cannot send a token, and this caller has not been "
               "admitted to the job of that port")
      .Hint(
          "at `muster serve`, run `eval \"$(muster env)\"` as that user on that host; the workers' "
          "store of `muster run` admits only the job's own nodes and user, and the ranges of its "
          "--allow");
}

struct Connections::Connection {
  Connection(Client its_client, std::string its_job, Quota& quota)
      : client(std::move(its_client)), job(std::move(its_job)), input_bytes(quota) {}

  Client client;
  std::string job;
  Reservation input_bytes;
  Timer magic_deadline;
  bool admitted_to_job = true;
  bool has_sent_magic = false;
  // Null until the client has sent the magic number. For a client that is not admitted to the job,
  // it stays null until the client uses an attempt's prefix.
  TcpStore* tcp_store = nullptr;
  bool in_attempt = false;
  Parser parser = {};
  // The bytes received, from the start of the first request that has not been handled.
  std::string input = {};
};

Connections::Connections(Context& context, Hooks hooks)
    : context_(context), hooks_(std::move(hooks)) {}

Connections::~Connections() {
  for (const LinkId link : SortedKeys(connections_)) Close(link);
}

const std::string* Connections::JobOf(LinkId link) const {
  const auto found = connections_.find(link);
  return found == connections_.end() ? nullptr : &found->second->job;
}

void Connections::Open(const TorchOpened& opened) {
  v1::Process process;
  process.set_host(opened.peer.ToString());
  process.add_addresses(process.host());
  auto& connection = connections_[opened.link] = std::make_unique<Connection>(
      Client{context_, opened.link, std::move(process)}, opened.job, context_.quota);
  connection->admitted_to_job = opened.admitted_to_job;
  context_.AfterGrace(connection->magic_deadline, context_.options.limits.first_bytes,
                      [this, link = opened.link] { HangUp(link); });
}

void Connections::Receive(const TorchInput& input, const absl::Status& write_refusal) {
  const auto found = connections_.find(input.link);
  if (found == connections_.end()) return;
  Connection& connection = *found->second;
  Client& client = connection.client;
  const bool buffered = !connection.input.empty();
  absl::string_view rest = buffered ? connection.input.append(input.bytes) : input.bytes;

  absl::Status status;
  client.busy = true;
  while (status.ok() && client.output.size() < kOutputBytesMax) {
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
  client.busy = false;
  if (!buffered || rest.size() != connection.input.size()) std::string(rest).swap(connection.input);
  connection.input_bytes.Set(0);
  if (status.ok() && connection.input.size() > kSmallBytes) {
    status = context_.quota.CheckFits(connection.input.size());
    connection.input_bytes.Set(connection.input.size());
  }

  if (const bool more = client.output.size() >= kOutputBytesMax; !client.output.empty()) {
    context_.effects.emplace_back(TorchOutput{client.link, std::exchange(client.output, {}), more});
  }
  if (status.ok()) return;
  context_.Log(Event::Type::kCallerProblem, connection.job,
               absl::StrCat("closed the connection of a PyTorch client (", Describe(client.process),
                            "): ", Error(status).OneLine()));
  connection.input.clear();
  HangUp(client.link);
}

absl::Status Connections::Handle(Connection& connection, const Request& request) {
  if (!connection.has_sent_magic) {
    if (request.op != Op::kValidate || request.number != kMagic) {
      return UsageError("it began with the wrong magic number; muster needs torch 2.3 or later");
    }
    connection.magic_deadline = {};
    connection.has_sent_magic = true;
    if (!connection.admitted_to_job) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(rank_zero_detector_.Connect(connection.job));
    has_served_ = true;
    connection.tcp_store = &hooks_.job_store(connection.job);
    connection.tcp_store->Connect(connection.client);
    return absl::OkStatus();
  }
  if (request.op == Op::kPing && !connection.in_attempt) {
    connection.client.process.set_pid(static_cast<uint32_t>(request.number));
  }
  if (!connection.in_attempt && !request.keys.empty()) {
    MUSTER_RETURN_IF_ERROR(SelectAttemptStore(connection, request.keys[0]));
  }
  if (connection.tcp_store != nullptr)
    return connection.tcp_store->Apply(connection.client, request);
  if (request.op != Op::kPing) return NotAdmitted();
  AppendNumber(connection.client.output, request.number, sizeof(uint32_t));
  return absl::OkStatus();
}

absl::Status Connections::SelectAttemptStore(Connection& connection, absl::string_view key) {
  TcpStore* tcp_store = nullptr;
  if (const absl::string_view name = absl::StripPrefix(key, "/");
      absl::StartsWith(name, kAttemptPrefix)) {
    tcp_store = hooks_.attempt_store(name.substr(0, name.find('/')));
    if (tcp_store == nullptr) return UsageError("it is left from an attempt that is over");
    in_attempt_by_process_[Origin(connection.client)] = connection.client.link;
  } else if (key == kDumpKey && connection.client.process.pid() != 0) {
    // PyTorch polls this key on a second connection, without a prefix. Only the address and the pid
    // show which attempt that connection belongs to.
    const auto sibling = in_attempt_by_process_.find(Origin(connection.client));
    if (sibling != in_attempt_by_process_.end())
      tcp_store = connections_.at(sibling->second)->tcp_store;
  }
  if (tcp_store == nullptr) return absl::OkStatus();
  if (connection.tcp_store != nullptr) connection.tcp_store->Disconnect(connection.client);
  connection.tcp_store = tcp_store;
  connection.in_attempt = true;
  tcp_store->Connect(connection.client);
  return absl::OkStatus();
}

void Connections::Close(LinkId link) {
  const auto node = connections_.extract(link);
  if (!node) return;
  Connection& connection = *node.mapped();
  if (!connection.input.empty()) {
    context_.Log(Event::Type::kCallerProblem, connection.job,
                 absl::StrCat("a PyTorch client (", Describe(connection.client.process),
                              ") hung up in the middle of a request"));
  }
  if (connection.tcp_store != nullptr) connection.tcp_store->Disconnect(connection.client);
  hooks_.closed(connection.job);
  if (const auto it = in_attempt_by_process_.find(Origin(connection.client));
      it != in_attempt_by_process_.end() && it->second == link) {
    in_attempt_by_process_.erase(it);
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

void Connections::CheckInvariants(Invariants& invariants) const {
  for (const auto& [link, connection] : connections_) {
    invariants.AddReservation(connection->input_bytes);
    if (const auto& wait = connection->client.wait;
        wait != nullptr && wait->reservation != nullptr) {
      invariants.AddReservation(*wait->reservation);
    }
    invariants.Require(connection->has_sent_magic || connection->magic_deadline.pending(),
                       "a PyTorch client that has sent nothing has no timer");
    invariants.Require(connection->tcp_store == nullptr ||
                           connection->tcp_store->observer().clients().contains(link),
                       "a PyTorch client is missing from its TcpStore");
  }
}

}  // namespace muster::core::torch
