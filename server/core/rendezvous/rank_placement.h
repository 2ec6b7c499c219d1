// Gives each member of a new attempt its ranks. The function is pure.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace muster::core {

// What matters about a joiner for its ranks.
struct Candidate {
  std::string host;
  uint32_t pid = 0;
  uint32_t rank_count = 1;
  // The first rank, or the node rank, that it asked for. The positions of two candidates never
  // overlap.
  std::optional<uint32_t> position;
  // Its first rank in an earlier attempt of this run.
  std::optional<uint32_t> previous_rank;
  // Its node rank in the latest attempt.
  std::optional<uint32_t> previous_node_rank = std::nullopt;
};

struct Placement {
  uint32_t rank = 0;
  uint32_t rank_count = 0;
  uint32_t local_rank = 0;
  uint32_t local_world_size = 0;
  uint32_t node_rank = 0;
};

// Gives nodes that asked for no position the node rank that they had, if that is free, so that
// checkpoints on a node's own disk stay with their ranks. A new process takes the rank that its
// host had. `previous_hosts` maps the latest attempt's node ranks to their hosts.
void KeepNodeRanks(const std::map<uint32_t, std::string>& previous_hosts,
                   std::vector<Candidate>& candidates);

// Returns each candidate's placement, in the order given. Returns nullopt if the positions that
// some asked for leave gaps that the others cannot fill.
//
// The others fill the free positions host by host. Hosts from the previous attempt come first, in
// their old order, and then the rest in natural order, in which node2 comes before node10. If
// `each_is_a_node`, a position is a node rank. Otherwise it is a rank, and the candidates on one
// host make up a node.
std::optional<std::vector<Placement>> AssignRanks(const std::vector<Candidate>& candidates,
                                                  bool each_is_a_node);

}  // namespace muster::core
