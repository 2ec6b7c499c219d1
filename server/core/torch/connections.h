// Holds the connections of PyTorch's clients. It parses their bytes into requests, and passes each
// request to the right TcpStore.
//
// The Store owns it. Only the thread that calls the Store may use it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/core/torch/duplicate_rank_zero.h"
#include "server/core/torch/tcp_store.h"

namespace muster::core::torch {

// Returns the reason, for the log, why a PyTorch client from an unknown origin is refused.
absl::Status NotAdmitted();

class Connections {
 public:
  // How a connection reaches the job that it belongs to.
  struct Hooks {
    // Returns the TcpStore that shares the job's keys, and creates the job if need be.
    std::function<TcpStore&(const std::string& job)> job_store;
    // Returns the TcpStore of the attempt that has this prefix, or null if that attempt is over.
    std::function<TcpStore*(absl::string_view prefix)> attempt_store;
    // Is called when a connection to the job's port has closed.
    std::function<void(const std::string& job)> closed;
  };

  Connections(Context& context, Hooks hooks);
  ~Connections();

  void Open(const TorchOpened& opened);
  // Handles the requests in `input`. If `write_refusal` is an error, a client that writes is
  // disconnected, because the protocol cannot report errors.
  void Receive(const TorchInput& input, const absl::Status& write_refusal);
  // Close() is for a connection that has ended, and HangUp() ends one. Both ignore a link that is
  // not a PyTorch client's.
  void Close(LinkId link);
  void HangUp(LinkId link);
  void HangUpAll();

  DuplicateRankZeroDetector& rank_zero_detector() { return rank_zero_detector_; }
  // Returns the job whose port the client connected to, or null if `link` is not a PyTorch
  // client's.
  const std::string* JobOf(LinkId link) const;
  size_t size() const { return connections_.size(); }
  bool has_served() const { return has_served_; }

  void CheckInvariants(Invariants& invariants) const;

 private:
  struct Connection;

  absl::Status Handle(Connection& connection, const Request& request);
  // Moves the connection to an attempt's own TcpStore, if `key` shows that it belongs there.
  absl::Status SelectAttemptStore(Connection& connection, absl::string_view key);

  Context& context_;
  const Hooks hooks_;
  DuplicateRankZeroDetector rank_zero_detector_{context_};
  absl::flat_hash_map<LinkId, std::unique_ptr<Connection>> connections_;
  // For each IP address and pid, the newest of its connections that uses an attempt's TcpStore.
  std::map<std::pair<std::string, uint32_t>, LinkId> in_attempt_by_process_;
  bool has_served_ = false;
};

}  // namespace muster::core::torch
