// A test double for a client process. It runs the real client's SessionState, and keeps two
// calls under way at once: one on keys, and one that joins or enters a collective. The Simulation
// owns it, and uses it from one thread.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "client/session_state.h"
#include "tests/server/core/simulator/connection.h"
#include "tests/server/core/simulator/oracle.h"

namespace muster::sim {

inline constexpr const char* kJob = "simulated";

class SimulatedClient {
 public:
  SimulatedClient(Oracle& oracle, std::mt19937_64& random, uint32_t pid, v1::JoinRequest join);

  // Null between connections.
  Connection* connection() const { return connection_.get(); }
  void Dial(std::shared_ptr<Connection> connection);
  void HangUp();
  void OnReceive(const v1::Reply& reply);
  // Makes a call, unless both are under way. Once `finishing` is set, it heads for a last barrier
  // and a goodbye.
  void Act(bool finishing);
  void RepeatRequest();
  void CancelCollective();

  // Whether the store has forgotten its session, so that it can only start again.
  bool forgotten() const { return forgotten_; }
  bool finished() const { return finished_; }

 private:
  using OnReply = std::function<void(const v1::Reply&)>;

  void Call(uint64_t& thread, v1::Request request, OnReply on_reply);
  void UseKeys();
  void Join();
  void CallCollective(const v1::Membership& me, bool last);
  void EndAttempt(const v1::Membership& me);

  Oracle& oracle_;
  std::mt19937_64& random_;
  const uint32_t pid_;
  const v1::JoinRequest join_;
  std::shared_ptr<Connection> connection_;
  SessionState session_;
  v1::Request last_sent_;
  std::map<uint64_t, OnReply> pending_;
  // The request that each thread waits for, or zero.
  uint64_t key_thread_ = 0;
  uint64_t member_thread_ = 0;

  std::optional<v1::Membership> membership_;
  size_t collectives_ = 0;
  std::map<std::string, int> calls_by_name_;
  bool attempt_has_failed_ = false;
  bool passed_last_barrier_ = false;
  bool forgotten_ = false;
  bool finished_ = false;
};

}  // namespace muster::sim
