#include "client/session_state.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/limits.h"
#include "proto/heartbeat.h"
#include "proto/messages.h"
#include "proto/operations.h"

namespace muster {
namespace {

// A request tells the store how much of its timeout it has used up only if that is more than this.
constexpr absl::Duration kWaitedMin = absl::Milliseconds(1);
// One broken connection proves nothing: nginx, for one, limits the sum of a stream's requests.
constexpr int kBrokenConnectionsMax = 3;

}  // namespace

SessionState::SessionState(v1::HelloRequest identity, std::function<void(const v1::Request&)> write)
    : identity_(std::move(identity)), write_(std::move(write)) {}

v1::Request SessionState::MakeHello(v1::Process process) {
  v1::Request request;
  request.set_id(++last_id_);
  v1::HelloRequest& hello = *request.mutable_hello() = identity_;
  hello.set_protocol(kProtocolVersion);
  *hello.mutable_process() = std::move(process);
  hello.set_generation(++generation_);
  hello.set_store_id(store_id_);
  if (has_connected() && seen_.number() > 0) *hello.mutable_seen() = seen_;
  for (const auto& [id, unanswered] : unanswered_) hello.add_unanswered(id);
  to_acknowledge_.clear();
  return request;
}

absl::Status SessionState::Resume(const v1::HelloReply& hello, absl::Time now) {
  if (has_connected() && !hello.resumed()) {
    return Error(absl::StatusCode::kDataLoss, "the store has forgotten this client")
        .Note("it was out of contact for too long, or its job was reset meanwhile")
        .Hint("make a new client, and join again");
  }
  store_id_ = hello.store_id();
  connected_ = true;
  is_proxied_ = hello.has_heartbeat_interval();
  for (auto& [id, unanswered] : unanswered_) Send(unanswered, now);
  return absl::OkStatus();
}

void SessionState::Disconnect() {
  connected_ = false;
  std::erase_if(unanswered_, [](const auto& entry) { return !entry.second.resend; });
}

std::optional<SessionState::GivenUp> SessionState::NoteBrokenConnection() {
  const auto largest = std::ranges::max_element(
      unanswered_, {}, [](const auto& entry) { return entry.second.bytes_in_transit; });
  if (largest == unanswered_.end()) return std::nullopt;
  Unanswered& unanswered = largest->second;
  if (unanswered.bytes_in_transit == 0 || ++unanswered.broken_connections < kBrokenConnectionsMax) {
    return std::nullopt;
  }
  Error error(absl::StatusCode::kResourceExhausted,
              absl::StrCat("a message of ", FormatBytes(unanswered.bytes_in_transit),
                           " does not get through the proxy in front of the store"));
  error.Note(absl::StrCat("the connection was broken each of the ", kBrokenConnectionsMax,
                          " times that it was sent"));
  if (!IsReadOnly(unanswered.request)) error.Note("the request may have been applied");
  error.Hint("raise the proxy's limit on sizes; in nginx, set `client_max_body_size 0`");
  const GivenUp given_up = {largest->first, error};
  unanswered_.erase(largest);
  return given_up;
}

uint64_t SessionState::Start(v1::Request request, absl::Time deadline, absl::Time now) {
  request.set_id(++last_id_);
  Unanswered& unanswered = unanswered_[last_id_] = {std::move(request), deadline};
  if (connected_) Send(unanswered, now);
  return last_id_;
}

uint64_t SessionState::StartOnce(v1::Request request, absl::Time deadline, absl::Time now) {
  const uint64_t id = Start(std::move(request), deadline, now);
  unanswered_.at(id).resend = false;
  return id;
}

void SessionState::Send(Unanswered& unanswered, absl::Time now) {
  unanswered.sent = true;
  v1::Request& request = unanswered.request;
  const absl::Duration left = std::max(unanswered.deadline - now, absl::ZeroDuration());
  if (const absl::Duration waited = TimeoutOf(request) - left; waited > kWaitedMin)
    *request.mutable_waited() = ToProto(waited);
  request.mutable_acknowledged()->Assign(to_acknowledge_.begin(), to_acknowledge_.end());
  to_acknowledge_.clear();
  const uint64_t bytes = is_proxied_ ? request.ByteSizeLong() : 0;
  unanswered.bytes_in_transit = bytes >= kAnnouncedBytesMin ? bytes : 0;
  if (unanswered.bytes_in_transit > 0) SendHeartbeat(bytes);
  write_(request);
}

bool SessionState::Abandon(uint64_t id) {
  const auto entry = unanswered_.extract(id);
  if (!entry) return false;
  if (connected_) {
    v1::Request cancel;
    cancel.set_cancel(id);
    write_(cancel);
  }
  return entry.mapped().sent;
}

bool SessionState::Receive(const v1::Reply& reply) {
  if (reply.has_progress()) {
    const auto waiting = unanswered_.find(reply.id());
    if (waiting == unanswered_.end()) return false;
    waiting->second.bytes_in_transit = 0;
    waiting->second.broken_connections = 0;
    return true;
  }
  to_acknowledge_.push_back(reply.id());
  return unanswered_.erase(reply.id()) > 0;
}

void SessionState::NoteCommit(const v1::Reply& reply) {
  if (reply.has_commit()) seen_ = reply.commit();
}

void SessionState::AskForHeartbeat() {
  v1::Request request;
  request.mutable_heartbeat()->set_wants_answer(true);
  write_(request);
}

void SessionState::AnswerPing(bool stopping) {
  v1::Request pong;
  pong.mutable_pong()->set_stopping(stopping);
  write_(pong);
}

void SessionState::SendHeartbeat(uint64_t next_bytes) {
  v1::Request request;
  request.mutable_heartbeat()->set_next_bytes(next_bytes);
  write_(request);
}

void SessionState::ReceiveHeartbeat(const v1::Heartbeat& heartbeat) {
  const auto announced = unanswered_.find(heartbeat.next_id());
  if (announced != unanswered_.end()) announced->second.bytes_in_transit = heartbeat.next_bytes();
}

}  // namespace muster
