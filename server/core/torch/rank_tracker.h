// Tracks which of PyTorch's ranks, or which of torchrun's nodes, have shown themselves in the
// traffic, so that the missing ones can be named.
//
// The TrafficObserver owns it. Only the thread that calls the Store may use it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/core/torch/c10d_keys.h"
#include "server/core/torch/client.h"

namespace muster::core::torch {

class RankTracker {
 public:
  // Records a claim. Returns a diagnosis if the claim contradicts a process that is still
  // connected.
  std::optional<v1::Problem> Add(const RankClaim& claim, const Client& client,
                                 const std::string& job);
  // Is called for a claim that would overwrite its rank's key. Returns a refusal if another process
  // has that rank, and the other ranks could mistake one for the other.
  std::optional<v1::Problem> Refuse(const RankClaim& claim, const Client& client,
                                    const std::string& job);
  void Expect(uint32_t count, bool nodes);
  void Disconnect(const Client& client);

  bool incomplete() const { return holders_.size() < expected_; }
  // Says which ranks are missing. `launched` has the process behind each rank, or is empty.
  v1::Problem Describe(const std::string& job, const std::vector<v1::Process>& launched) const;
  const std::vector<v1::Problem>& contradictions() const { return contradictions_; }
  // Returns the rank that `client` has claimed. Returns nullopt if this tracks nodes.
  std::optional<uint32_t> RankOf(const Client& client) const;

 private:
  struct RankHolder {
    LinkId link;
    v1::Process process;
    std::optional<absl::Time> closed;
  };

  v1::Problem ClaimedTwice(uint32_t rank, const Client& client, const std::string& job) const;
  const char* noun() const { return nodes_ ? "node rank" : "rank"; }

  bool nodes_ = false;
  uint32_t expected_ = 0;
  // Describes the process that stated the size in `expected_`.
  std::string expected_by_;
  std::map<uint32_t, RankHolder> holders_;
  std::map<LinkId, uint32_t> ranks_;
  std::vector<v1::Problem> contradictions_;
};

}  // namespace muster::core::torch
