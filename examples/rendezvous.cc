// Several processes rendezvous, and then all receive a value from rank 0. An NCCL unique ID is
// shared in the same way. To try it with four processes:
//
//   muster serve &
//   for i in 1 2 3 4; do WORLD_SIZE=4 rendezvous & done
#include <muster/client.h>
#include <unistd.h>

#include <iostream>
#include <string>

namespace {

absl::Status Rendezvous() {
  absl::StatusOr<muster::Client> client = muster::Client::Create();
  if (!client.ok()) return client.status();
  const absl::StatusOr<muster::Membership> me = client->Join();
  if (!me.ok()) return me.status();
  const absl::StatusOr<std::string> id = client->Broadcast("id", std::to_string(getpid()));
  if (!id.ok()) return id.status();

  std::cout << "rank " + std::to_string(me->rank) + " of " + std::to_string(me->world_size) +
                   ": rank 0 is pid " + *id + "\n";
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Rendezvous();
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
