// `many_jobs FIRST COUNT` runs COUNT jobs of one rank, one after another, in the store at
// MUSTER_ADDR. The jobs are numbered from FIRST on.
#include <string>

#include "base/console.h"
#include "base/error.h"
#include "muster/client.h"

namespace muster {
namespace {

absl::Status RunJob(int number) {
  MUSTER_ASSIGN_OR_RETURN(Client client, Client::Create({.job = "job " + std::to_string(number)}));
  MUSTER_RETURN_IF_ERROR(client.Join({.world_size = 1}).status());
  return client.AllGather("g", std::string(4096, 'v')).status();
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const int first = std::stoi(argv[1]);
  for (int number = first; number < first + std::stoi(argv[2]); ++number) {
    if (const absl::Status status = muster::RunJob(number); !status.ok()) {
      muster::PrintError(status);
      return 1;
    }
  }
  return 0;
}
