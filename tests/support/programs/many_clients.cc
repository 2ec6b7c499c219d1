// `many_clients FIRST COUNT WORLD_SIZE` runs COUNT members of one job, with the ranks from FIRST
// on. Each has its own thread, client and connection. They join, increment a counter, pass a
// barrier, and then read the counter to verify that the barrier released nobody early.
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "base/console.h"
#include "base/error.h"
#include "base/this_host.h"
#include "muster/client.h"

namespace muster {
namespace {

absl::Status RunMember(int rank, int world_size) {
  MUSTER_ASSIGN_OR_RETURN(Client client,
                          Client::Create({.on_progress = [](const std::string&) {}}));
  MUSTER_ASSIGN_OR_RETURN(const Membership me,
                          client.Join({.world_size = world_size, .rank = rank}));
  MUSTER_RETURN_IF_ERROR(client.Add("before", 1).status());
  MUSTER_RETURN_IF_ERROR(client.Barrier("all"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t before, client.Add("before", 0));
  if (me.rank != rank || before != world_size) return Failure("the barrier released early");
  return client.Add("after", 1).status();
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  muster::RaiseFileLimit();
  const int first = std::stoi(argv[1]);
  const int count = std::stoi(argv[2]);
  const int world_size = std::stoi(argv[3]);
  std::atomic<int> failures = 0;
  std::vector<std::thread> members;
  for (int rank = first; rank < first + count; ++rank) {
    members.emplace_back([rank, world_size, &failures] {
      const absl::Status status = muster::RunMember(rank, world_size);
      if (!status.ok() && failures++ == 0) muster::PrintError(status);
    });
  }
  for (std::thread& member : members) member.join();
  return failures == 0 ? 0 : 1;
}
