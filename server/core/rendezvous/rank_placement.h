// Gives each member of a roster its ranks. A pure function.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace muster::core {

struct Candidate {
  std::string host;
  uint32_t pid = 0;
  uint32_t rank_count = 1;
  // The first rank, or the node rank, that it asked for. Those of two applicants never overlap.
  std::optional<uint32_t> position;
  // Its first rank in an earlier attempt of this run.
  std::optional<uint32_t> previous_rank;
};

struct Placement {
  uint32_t rank = 0;
  uint32_t rank_count = 0;
  uint32_t local_rank = 0;
  uint32_t local_world_size = 0;
  uint32_t node_rank = 0;
};

// Returns each applicant's place, in the order given, or nothing if the positions asked for leave
// gaps that the others cannot fill.
//
// The others fill the free positions host by host: hosts from the previous attempt first, in their
// old order, then the rest in natural order. If `each_is_a_node`, positions count applicants;
// otherwise they count ranks, and the applicants of one host make a node.
std::optional<std::vector<Placement>> AssignRanks(const std::vector<Candidate>& candidates,
                                                  bool each_is_a_node);

}  // namespace muster::core
