// A test double for a client process. It follows store.proto as client/session.cc does, and runs
// two threads of calls at once: one on keys, and one that joins and goes through collectives.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "tests/server/core/simulator/connection.h"
#include "tests/server/core/simulator/oracle.h"

namespace muster::sim {

inline constexpr const char* kJob = "simulated";

class Actor {
 public:
  Actor(Oracle& oracle, std::mt19937_64& random, uint32_t pid, v1::JoinRequest join);

  // Null between connections.
  Wire* wire() const { return wire_.get(); }
  void Dial(std::shared_ptr<Wire> wire);
  void HangUp();
  void Hear(const v1::Reply& reply);
  // Makes a call, if a thread is free. Once `winding_up`, it aims for a last barrier and goodbye.
  void Act(bool winding_up);
  void RepeatRequest();
  void CancelCollective();

  // The store has forgotten it, so it can only start again.
  bool stranded() const { return stranded_; }
  bool finished() const { return finished_; }

 private:
  using OnReply = std::function<void(const v1::Reply&)>;
  struct Pending {
    v1::Request request;
    OnReply on_reply;
  };

  void Call(uint64_t& thread, v1::Request request, OnReply on_reply);
  void Send(v1::Request request);
  void UseKeys();
  void Join();
  void Collect(const v1::Membership& me, bool last);
  void EndAttempt(const v1::Membership& me);

  Oracle& oracle_;
  std::mt19937_64& random_;
  const uint32_t pid_;
  const v1::JoinRequest join_;
  std::shared_ptr<Wire> wire_;
  bool greeted_ = false;
  std::string store_id_;
  uint64_t generation_ = 0;
  uint64_t recorded_generation_ = 0;
  uint64_t last_id_ = 0;
  std::map<uint64_t, Pending> pending_;
  std::vector<uint64_t> to_acknowledge_;
  // The request that each thread waits for, or zero.
  uint64_t key_thread_ = 0;
  uint64_t member_thread_ = 0;

  std::optional<v1::Membership> membership_;
  size_t collectives_ = 0;
  std::map<std::string, int> calls_by_name_;
  bool attempt_is_doomed_ = false;
  bool passed_last_barrier_ = false;
  bool stranded_ = false;
  bool finished_ = false;
};

}  // namespace muster::sim
