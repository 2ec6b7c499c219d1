// Runs the real store core as a simulated process, and stands in for server/net/ and
// server/runtime/. StoreClient runs the real client's session logic against it, and stands in for
// the Session around that.
#pragma once

#include <map>
#include <optional>

#include "client/session_state.h"
#include "server/core/store.h"
#include "tests/launcher/agent/simulator/world.h"

namespace muster::sim {

using Disk = std::map<core::RecordId, std::string>;

class StoreProcess {
 public:
  struct Connection {
    core::LinkId link = 0;
    std::shared_ptr<Pipe> to_store;
    std::shared_ptr<Pipe> to_client;
    std::function<void(const v1::Reply&)> on_reply;
    Task on_closed;
    // Since when keepalive pings have gone unanswered.
    std::optional<absl::Duration> broken_since = std::nullopt;
  };

  // `disk` is null for a store without `--state`. `process` must outlive the store.
  StoreProcess(World& world, Process& process, absl::Duration silence_limit, Disk* disk,
               bool checks_invariants);

  Process& process() const { return process_; }
  bool running() const { return running_ && process_.alive; }
  void Accept(const std::shared_ptr<Connection>& connection);
  void Apply(core::Command command);
  void Receive(const Connection& connection, const v1::Request& request);
  // Closes the connections whose keepalive pings have timed out on either side.
  void CheckKeepalive();
  // Closes every connection at both ends, as a proxy in between could.
  void ResetConnections();
  void Stop();
  // Returns whether some launcher that calls itself a member of this attempt is in contact.
  bool HearsMemberOf(uint64_t attempt_id) const;

  // Replies are held back for this long.
  absl::Duration delay = absl::ZeroDuration();
  std::function<void(const core::Event&)> on_log;
  // Is called as the store gives a launcher its place.
  std::function<void(const v1::AttemptInfo&)> on_placement;

 private:
  void Perform(core::Effect& effect);
  void HangUp(core::LinkId link);
  absl::Time Clock() const { return process_.host->Clock(world_.now()); }

  World& world_;
  Process& process_;
  const absl::Duration silence_limit_;
  Disk* const disk_;
  const bool checks_invariants_;
  core::Store store_;
  bool running_ = true;
  absl::Time tick_at_ = absl::InfiniteFuture();
  core::LinkId last_link_ = 0;
  std::map<core::LinkId, std::shared_ptr<Connection>> connections_;
  // The attempt that each link last asked to renew, and when.
  std::map<core::LinkId, std::pair<uint64_t, absl::Duration>> renewals_;
};

class StoreClient {
 public:
  struct Hooks {
    // Returns the store that the job's address leads to, which may have stopped, or null.
    std::function<StoreProcess*()> locate;
    std::function<void(bool is_new_session, StoreProcess& store)> on_connected;
    std::function<void(const absl::Status&)> on_disconnected;
    std::function<void(uint64_t tag, const v1::Reply&)> on_reply;
  };

  StoreClient(World& world, Process& process, uint32_t pid, Hooks hooks)
      : world_(world), process_(process), pid_(pid), hooks_(std::move(hooks)) {}

  // Closes any earlier session, and starts one for `job`.
  void Open(const std::string& job);
  void Post(uint64_t tag, v1::Request request, absl::Time deadline);
  void Close(bool says_goodbye);

  bool stopping = false;

 private:
  void NewSession();
  void DialSoon(absl::Duration delay);
  void Dial();
  void Write(const v1::Request& request);
  void OnReply(const v1::Reply& reply);
  void HangUp();
  void Fail(int os_error);
  absl::Time Clock() const { return process_.host->Clock(world_.now()); }

  World& world_;
  Process& process_;
  const uint32_t pid_;
  const Hooks hooks_;
  std::string job_;
  std::optional<SessionState> session_;
  uint64_t sessions_ = 0;
  uint64_t dials_ = 0;
  StoreProcess* store_ = nullptr;
  std::shared_ptr<StoreProcess::Connection> connection_;
  std::map<uint64_t, uint64_t> tags_;
};

}  // namespace muster::sim
