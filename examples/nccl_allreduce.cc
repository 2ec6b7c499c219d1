// Creates an NCCL communicator through muster, without MPI, and runs an all-reduce on it. Start one
// process for each GPU:
//
//   muster serve &
//   for i in 1 2; do WORLD_SIZE=2 nccl_allreduce & done
#include <cuda_runtime.h>
#include <muster/nccl.h>
#include <nccl.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>

namespace {

[[noreturn]] void Die(const std::string& message) {
  std::cerr << "error: " + message + "\n";
  std::_Exit(1);  // After a failure NCCL may be stuck, and exit handlers could wait on it.
}

template <typename T>
T OrDie(absl::StatusOr<T> result) {
  if (!result.ok()) Die(std::string(result.status().message()));
  return *std::move(result);
}

void OrDie(cudaError_t code) {
  if (code != cudaSuccess) Die(cudaGetErrorString(code));
}

void OrDie(ncclResult_t code) {
  if (code != ncclSuccess) Die(ncclGetErrorString(code));
}

}  // namespace

int main() {
  muster::Client client = OrDie(muster::Client::Create());
  const muster::Membership me = OrDie(client.Join());
  ncclComm_t comm = OrDie(muster::CreateNcclComm(client));  // It selects the local rank's GPU.

  int sum = me.rank + 1;
  int* buffer = nullptr;
  OrDie(cudaMalloc(&buffer, sizeof sum));
  OrDie(cudaMemcpy(buffer, &sum, sizeof sum, cudaMemcpyHostToDevice));
  OrDie(ncclAllReduce(buffer, buffer, 1, ncclInt32, ncclSum, comm, nullptr));
  OrDie(cudaMemcpy(&sum, buffer, sizeof sum, cudaMemcpyDeviceToHost));
  std::cout << "rank " + std::to_string(me.rank) + ": the sum is " + std::to_string(sum) + "\n";

  OrDie(ncclCommDestroy(comm));
  OrDie(cudaFree(buffer));
  return sum == me.world_size * (me.world_size + 1) / 2 ? 0 : 1;
}
