// A client's side of the session protocol in store.proto: it numbers requests, resends the
// unanswered ones after a reconnect, and acknowledges replies, so that each request applies once.
//
// It has no sockets, threads or clock, so the simulators run the same code as a real client. A
// Session owns it. It is not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "muster/v1/store.pb.h"

namespace muster {

class SessionState {
 public:
  // `identity` has the fields that every hello repeats, such as `client_id` and `job`. `write`
  // sends a request on the current connection, and is called only while connected().
  SessionState(v1::HelloRequest identity, std::function<void(const v1::Request&)> write);

  // Returns the first request for a new connection.
  v1::Request MakeHello(v1::Process process);
  // Takes the store's answer to that, and sends every unanswered request. Fails if the store has
  // forgotten this session, which then cannot go on.
  absl::Status Resume(const v1::HelloReply& hello, absl::Time now);
  void Disconnect();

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
  void AnswerPing(bool stopping);

  bool connected() const { return connected_; }
  bool has_connected() const { return !store_id_.empty(); }
  // Returns the number of the latest connection.
  uint64_t connection() const { return generation_; }

 private:
  struct Unanswered {
    v1::Request request;
    absl::Time deadline;
    bool sent = false;
    bool resend = true;
  };

  void Send(Unanswered& unanswered, absl::Time now);

  const v1::HelloRequest identity_;
  const std::function<void(const v1::Request&)> write_;
  bool connected_ = false;
  // Empty until a store has first answered.
  std::string store_id_;
  uint64_t generation_ = 0;
  uint64_t recorded_generation_ = 0;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Unanswered> unanswered_;
  // The ids of replies that have arrived. The next request tells the store that it may forget them.
  std::vector<uint64_t> to_acknowledge_;
};

}  // namespace muster
