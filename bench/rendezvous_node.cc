// `bench node`: one node that joins a rendezvous through the real client library.
#include <iostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "bench/fatal_error.h"
#include "bench/subcommands.h"
#include "muster/client.h"

namespace muster::bench {

void RunRendezvousNode(const World& world) {
  std::string line;
  std::cout << "ready" << std::endl;
  std::getline(std::cin, line);

  absl::StatusOr<Client> client =
      Client::Create({.address = absl::StrCat("127.0.0.1:", world.port), .job = world.job});
  if (!client.ok()) Die(std::string(client.status().message()));
  const absl::StatusOr<Membership> me = client->Join(
      {.world_size = world.clients, .rank_count = world.ranks_each, .sized_in_nodes = true});
  if (!me.ok()) Die(std::string(me.status().message()));
  std::cout << me->node_rank << " " << me->node_count << std::endl;
  std::getline(std::cin, line);  // Leaving now would take CPU from those still joining.
}

}  // namespace muster::bench
