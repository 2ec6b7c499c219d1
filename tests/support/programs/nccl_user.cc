// Uses muster::nccl as a training program would. It joins the job that the environment names, then:
//   nccl_user ids
//     exchanges NCCL ids, and prints those that it made and those that it received
//   nccl_user comm blocking|non-blocking RANKS_PER_ID SECONDS
//     calls CreateNcclComm(), prints the communicator's state, and destroys a blocking one
// It loads the NCCL that NCCL_USER_LIBRARY names, or else the one that the dynamic loader finds.
#include <iostream>

#include "absl/strings/escaping.h"
#include "base/console.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "gpu/nccl_id_exchange.h"
#include "muster/nccl.h"

namespace muster {
namespace {

int (*real_get_unique_id)(gpu::NcclId*) = nullptr;

void PrintId(const char* label, const gpu::NcclId& id) {
  std::cout << label << " " << absl::BytesToHexString({id.bytes.data(), id.bytes.size()}) << "\n";
}

absl::Status Run(const std::vector<std::string>& words) {
  MUSTER_ASSIGN_OR_RETURN(gpu::NcclLibrary nccl,
                          gpu::NcclLibrary::Load(Env("NCCL_USER_LIBRARY").value_or("")));
  MUSTER_ASSIGN_OR_RETURN(Client client, Client::Create());
  MUSTER_RETURN_IF_ERROR(client.Join().status());
  if (words.at(0) == "comm") {
    NcclOptions options;
    options.blocking = words.at(1) == "blocking";
    options.ranks_per_id = std::stoi(words.at(2));
    options.timeout = absl::Seconds(std::stoi(words.at(3)));
    MUSTER_ASSIGN_OR_RETURN(ncclComm* const comm, CreateNcclComm(client, options));
    int state = -1;
    nccl.ncclCommGetAsyncError(comm, &state);
    std::cout << "state " << state << "\n";
    MUSTER_RETURN_IF_ERROR(client.Barrier("ready"));
    if (!options.blocking) return absl::OkStatus();
    MUSTER_RETURN_IF_ERROR(nccl.Check(nccl.ncclCommFinalize(comm), "ncclCommFinalize"));
    return nccl.Check(nccl.ncclCommDestroy(comm), "ncclCommDestroy");
  }
  real_get_unique_id = std::exchange(nccl.ncclGetUniqueId, [](gpu::NcclId* id) {
    const int code = real_get_unique_id(id);
    PrintId("made", *id);
    return code;
  });
  gpu::Watchdog watchdog(client, absl::Minutes(1));
  MUSTER_ASSIGN_OR_RETURN(const std::vector<gpu::NcclId> ids,
                          gpu::ExchangeNcclIds(watchdog, nccl, 128));
  for (const gpu::NcclId& id : ids) PrintId("received", id);
  std::cout << "library " << nccl.path() << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  const absl::Status status = muster::Run({argv + 1, argv + argc});
  if (!status.ok()) muster::PrintError(status);
  std::cout.flush();
  std::fflush(stdout);
  std::_Exit(muster::ExitCode(status));  // NCCL's threads may still run.
}
