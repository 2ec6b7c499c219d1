// Which ranks, or which of torchrun's nodes, the traffic has shown to be there.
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
  // Returns the contradiction, if `claim` contradicts a process that is still connected.
  std::optional<v1::Problem> Add(const Claim& claim, const Client& client, const std::string& job);
  // For a claim that would overwrite its rank's key. Returns why it may not, if it is another
  // process's than the one that has that rank, and other ranks could mistake the two.
  std::optional<v1::Problem> Refuse(const Claim& claim, const Client& client,
                                    const std::string& job);
  void Expect(uint32_t count, bool nodes);
  void Disconnect(const Client& client);

  bool incomplete() const { return assignments_.size() < expected_; }
  // `launched` is the process behind each rank, if that is known.
  v1::Problem Describe(const std::string& job, const std::vector<v1::Process>& launched) const;
  const std::vector<v1::Problem>& contradictions() const { return contradictions_; }
  // The rank that `client` has shown, unless it counts nodes.
  std::optional<uint32_t> RankOf(const Client& client) const;

 private:
  struct Assignment {
    LinkId link;
    v1::Process process;
    std::optional<absl::Time> closed;
  };

  v1::Problem ClaimedTwice(uint32_t rank, const Client& client, const std::string& job) const;
  const char* noun() const { return nodes_ ? "node rank" : "rank"; }

  bool nodes_ = false;
  uint32_t expected_ = 0;
  // Who stated that size.
  std::string expected_by_;
  std::map<uint32_t, Assignment> assignments_;
  std::map<LinkId, uint32_t> ranks_;
  std::vector<v1::Problem> contradictions_;
};

}  // namespace muster::core::torch
