// A client's side of the session protocol in store.proto: it numbers requests, resends the
// unanswered ones after a reconnect, and acknowledges replies, so that each request applies once.
//
// It has no sockets, threads or clock, so the simulators run the same code as a real client. A
// Session owns it. It is not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "muster/v1/store.pb.h"

namespace muster {

class SessionState {
 public:
  // A request that is no longer resent, and why.
  struct GivenUp {
    uint64_t id;
    absl::Status error;
  };

  // `identity` has the fields that every hello repeats, such as `client_id` and `job`. `write`
  // sends a request on the current connection, and is called only while connected().
  SessionState(v1::HelloRequest identity, std::function<void(const v1::Request&)> write);

  // Returns the first request for a new connection.
  v1::Request MakeHello(v1::Process process);
  // Takes the store's answer to that, and sends every unanswered request. Fails if the store has
  // forgotten this session, which then cannot go on.
  absl::Status Resume(const v1::HelloReply& hello, absl::Time now);
  void Disconnect();
  // Call this before Disconnect() if the other end broke the connection. A proxy does that to a
  // message that it finds too large, so this gives a request up after it has happened several
  // times.
  std::optional<GivenUp> NoteBrokenConnection();

  // Sends a request now, or after the next Resume(), and returns its id. `deadline` is when its
  // timeout runs out.
  uint64_t Start(v1::Request request, absl::Time deadline, absl::Time now);
  // Is like Start(), but the request is forgotten if the connection ends.
  uint64_t StartOnce(v1::Request request, absl::Time deadline, absl::Time now);
  // Stops waiting for a request, and asks the store to do the same. Returns whether the request was
  // sent and is unanswered.
  bool Abandon(uint64_t id);
  // Returns whether `reply` belongs to a request that was still unanswered.
  bool Receive(const v1::Reply& reply);
  // Call this with every reply, so that a store that goes back to an older state is noticed.
  void NoteCommit(const v1::Reply& reply);
  void AskForHeartbeat();
  void AnswerPing(bool stopping);
  void SendHeartbeat(uint64_t next_bytes = 0);
  void ReceiveHeartbeat(const v1::Heartbeat& heartbeat);

  bool connected() const { return connected_; }
  bool has_connected() const { return !store_id_.empty(); }
  // Returns whether the latest connection had heartbeats, as one through a proxy does.
  bool is_proxied() const { return is_proxied_; }
  const v1::Commit& seen() const { return seen_; }
  // Returns the number of the latest connection.
  uint64_t connection() const { return generation_; }

 private:
  struct Unanswered {
    v1::Request request;
    absl::Time deadline;
    bool sent = false;
    bool resend = true;
    // The size of the request or of its reply, while that is on its way through a proxy and is
    // large.
    uint64_t bytes_in_transit = 0;
    // How many connections in a row have broken meanwhile.
    int broken_connections = 0;
  };

  void Send(Unanswered& unanswered, absl::Time now);

  const v1::HelloRequest identity_;
  const std::function<void(const v1::Request&)> write_;
  bool connected_ = false;
  bool is_proxied_ = false;
  // Empty until a store has first answered.
  std::string store_id_;
  uint64_t generation_ = 0;
  v1::Commit seen_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Unanswered> unanswered_;
  // The ids of replies that have arrived. The next request tells the store that it may forget them.
  std::vector<uint64_t> to_acknowledge_;
};

}  // namespace muster
