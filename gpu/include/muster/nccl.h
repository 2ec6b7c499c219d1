// Turns the members of a muster job into an NCCL communicator.
//
//   absl::StatusOr<muster::Membership> me = client.Join();
//   absl::StatusOr<ncclComm_t> comm = muster::CreateNcclComm(client);
//   ncclAllReduce(send, receive, count, ncclFloat, ncclSum, *comm, stream);
//
// Link muster::nccl and the shared libnccl, 2.14 or later.
//
// Call CreateNcclComm() on the thread that will use the GPU. It only borrows the client.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "muster/client.h"

struct ncclComm;  // ncclComm_t points to this.

namespace muster {

struct NcclOptions {
  // The GPU to make current on this thread. If this is unset, the current GPU is kept, and if there
  // is none, the local rank selects one.
  std::optional<int> device = std::nullopt;
  // The time allowed for the whole of CreateNcclComm().
  absl::Duration timeout = absl::Minutes(5);
  // ncclConfig_t's `blocking`. If false, any later NCCL call may return ncclInProgress.
  bool blocking = true;
  // With more ranks than this, NCCL starts from several ids at once, one for each `ranks_per_id`
  // ranks. That needs NCCL 2.23 or later; older releases use one id.
  int ranks_per_id = 128;
};

// Compares the members' NCCL versions and GPUs, distributes a new NCCL id, and returns a
// communicator that the caller owns. Every member of the client's attempt must call this, and each
// must hold exactly one rank.
//
// It returns by the deadline, or within 3 s of another rank's failure (and a second more for each
// 2,500 ranks). A rank whose GPU or NCCL fails ends the attempt, so that every rank learns the
// cause. After any error NCCL may be stuck, so exit the process.
absl::StatusOr<ncclComm*> CreateNcclComm(Client& client, const NcclOptions& options = {});

}  // namespace muster
