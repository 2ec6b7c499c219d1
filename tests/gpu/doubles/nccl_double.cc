// A test double of libnccl, modelled on the source of NCCL 2.28.9, whose files the comments name.
// simulated_machine.h says how tests control it, and nccl_environment.h how it chooses a network.
//
// Collectives on integers move real data. Those on floats only advance the GPU's clock, by as much
// as the slowest rank's links need. Only blocking communicators support collectives.
//
// Faults:
//   no-id          ncclGetUniqueId finds no interface
//   init-error     init fails after bootstrap, with a system error
//   flaky          the same, but only the first time on this host
//   init-hang      the rank never connects to the bootstrap root
//   die-in-init    the process is killed after bootstrap
//   link-error     an InfiniBand completion fails in the first collective
//   stall          the first collective never finishes, after a warning
//   freeze         the first collective's call never returns, as when it cannot connect
//   slow           its links deliver a twentieth of their speed
//   crash          the first collective's call kills the process
//   wrong-OP       that collective (allreduce, ...) flips a bit of its last element
//   silent-OP      that collective writes no output
//   abort-hang     ncclCommAbort never returns
//   destroy-hang   ncclCommDestroy never returns
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <list>
#include <random>
#include <thread>

#include "tests/gpu/doubles/nccl_bootstrap_root.h"
#include "tests/gpu/doubles/nccl_environment.h"
#include "tests/gpu/doubles/simulated_machine.h"

using doubles::EnvString;
using doubles::Info;
using doubles::Operation;
using doubles::RankInfo;
using doubles::Require;
using muster::gpu::kNcclInProgress;
using muster::gpu::kNcclInvalidUsage;
using muster::gpu::kNcclRemoteError;
using muster::gpu::NcclConfig;
using muster::gpu::NcclId;

struct ncclComm {
  int rank = 0;
  int size = 0;
  bool blocking = false;
  // The state that ncclCommGetAsyncError reports.
  std::atomic<int> state = kNcclInProgress;
  doubles::RootConnection root;
  doubles::Network network;
  bool uses_network = false;
  // The bus bandwidth that it delivers, in 10^9 bytes a second.
  double speed = 0;
  bool connected = false;
  bool finalized = false;
  bool dead = false;
};

namespace {

constexpr int kCudaError = 1;
constexpr int kSystemError = 2;
constexpr int kInvalidArgument = 4;
// What NCCL's search allows one NVLink of an H100, and a PCIe link through a CPU (graph/topo.h).
constexpr double kNvlinkSpeed = 20;
constexpr double kPcieSpeed = 12;

std::vector<NcclId> ids_made;

void LogCall(const std::string& line) {
  std::ofstream(EnvString("DOUBLE_DIR", "/nonexistent") + "/calls.log", std::ios::app)
      << line + "\n";
}

bool RankHasFault(const std::string& fault, const ncclComm& comm) {
  return doubles::HasFault(fault, comm.rank) ||
         (comm.uses_network && doubles::IsFaultListed(fault + "@remote"));
}

int Fail(int code, const std::string& warning) {
  doubles::Warn(warning);
  return code;
}

[[noreturn]] void Hang() {
  while (true) pause();
}

// Returns the offset of the address within an id. Since NCCL 2.16, a random number comes first
// (include/bootstrap.h).
size_t AddressOffset() { return doubles::EnvInt("DOUBLE_NCCL_VERSION", 22809) >= 21600 ? 8 : 0; }

// Returns the speed that NCCL's search would plan between the GPUs of one host.
double PlannedIntraHostSpeed() {
  return doubles::NvlinkCount() > 0 ? doubles::NvlinkCount() * kNvlinkSpeed : kPcieSpeed;
}

RankInfo DescribeRank(const ncclComm& comm, const std::vector<NcclId>& ids, int card) {
  const std::hash<std::string_view> hash;
  const double intra_host_speed =
      PlannedIntraHostSpeed() * (doubles::NvlinkCount() > 0 ? 0.95 : 0.2);
  const double network_speed = comm.network.PlannedSpeed(doubles::CardCount()) *
                               doubles::EnvInt("DOUBLE_NETWORK_SHARE", 90) / 100;
  return {comm.rank,
          comm.size,
          hash({ids[0].bytes.data(), ids.size() * sizeof(NcclId)}),
          hash(EnvString("NCCL_HOSTID", EnvString("DOUBLE_HOST", "").c_str())),
          card,
          doubles::EnvInt("DOUBLE_CLIQUE", 0),
          intra_host_speed / (RankHasFault("slow", comm) ? 20 : 1),
          network_speed / (doubles::IsFaultListed("slow@remote") ? 20 : 1)};
}

// Logs the lines about topology that NCCL's graph/topo.cc and graph/search.cc log.
void LogTopology(const ncclComm& comm, int local_ranks) {
  const doubles::Network& network = comm.network;
  for (size_t i = 0; i < network.adapters.size(); ++i) {
    Info("NET", "NET/" + network.name + " : GPU Direct RDMA " +
                    (network.gpudirect ? "Enabled" : "Disabled") + " for HCA " + std::to_string(i) +
                    " '" + network.adapters[i].name + "'");
    if (!comm.uses_network) continue;
    Info("GRAPH", "              + NET[" + std::to_string(network.adapters[i].rate) + "] - NET/0-" +
                      std::to_string(i) + " (0/1/1/50.000000)");
  }
  double planned = local_ranks > 1 || !comm.uses_network ? PlannedIntraHostSpeed() : 5000;
  if (comm.uses_network) planned = std::min(planned, network.PlannedSpeed(local_ranks));
  const int channels = planned < 1 ? 1 : 2;
  const std::string each = std::to_string(planned / channels);
  const char* path = local_ranks == 1 ? "LOC" : doubles::NvlinkCount() > 0 ? "NVL" : "PHB";
  Info("GRAPH", "Pattern 4, crossNic 0, nChannels " + std::to_string(channels) + ", bw " + each +
                    "/" + each + ", type " + path + "/PIX, sameChannels 1");
  Info("GRAPH",
       "Pattern 1, crossNic 0, nChannels 1, bw 0.500000/0.500000, type SYS/SYS, sameChannels 1");
}

// Runs the part of init that can block (ncclCommInitRankFunc in init.cc).
int Bootstrap(ncclComm& comm, const std::vector<NcclId>& ids, int card) {
  const std::optional<doubles::Network> network = doubles::ChooseNetwork();
  if (!network) return kNcclInvalidUsage;
  comm.network = *network;
  if (RankHasFault("init-hang", comm)) Hang();
  sockaddr_in6 root{};
  std::memcpy(&root, &ids[0].bytes[AddressOffset()], sizeof root);
  const RankInfo own = DescribeRank(comm, ids, card);
  const auto ranks = comm.root.Rendezvous(root, own);
  if (!ranks) return kNcclRemoteError;

  int local_ranks = 0;
  double intra_host_speed = own.intra_host_speed;
  double network_speed = own.network_speed;
  for (const RankInfo& other : *ranks) {
    Require(other.ids_hash == own.ids_hash, "ranks whose ids differ in any byte never meet");
    const bool local = other.host_hash == own.host_hash;
    if (local && other.card == card && other.rank != comm.rank)
      return Fail(kNcclInvalidUsage,
                  "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device");
    local_ranks += local ? 1 : 0;
    if (!local && (own.clique == 0 || other.clique != own.clique)) comm.uses_network = true;
    intra_host_speed = std::min(intra_host_speed, other.intra_host_speed);
    network_speed = std::min(network_speed, other.network_speed);
  }
  comm.speed = comm.uses_network ? std::min(intra_host_speed, network_speed) : intra_host_speed;
  if (RankHasFault("die-in-init", comm)) raise(SIGKILL);
  if (RankHasFault("init-error", comm) ||
      (RankHasFault("flaky", comm) && doubles::CountCall("flaky") == 0))
    return Fail(kSystemError, "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory");
  LogTopology(comm, comm.uses_network ? local_ranks : comm.size);
  return 0;
}

int Init(ncclComm** handle, int size, int rank, const std::vector<NcclId>& ids,
         const NcclConfig* config) {
  Require(*handle == nullptr, "the handle must start null, since a failure leaves it unwritten");
  Require(config->size == 24 && config->magic == 0xcafebeef && config->version == 21400,
          "a bad config");
  Require(rank >= 0 && rank < size && !ids.empty() && static_cast<int>(ids.size()) <= size,
          "bad sizes");
  doubles::LoadNcclFiles();
  const int card = doubles::CurrentCard();
  if (card < 0) return Fail(kCudaError, "Cuda failure 'invalid device context'");

  const int count = static_cast<int>(ids.size());
  for (int i = 0; i < count; ++i) {
    const NcclId& id = ids[static_cast<size_t>(i)];
    const bool own = std::any_of(ids_made.begin(), ids_made.end(),
                                 [&id](const NcclId& made) { return made.bytes == id.bytes; });
    Require(own == (rank == i * (size / count) + std::min(i, size % count)),
            "each id must come, intact, from the first rank of its block");
  }
  static std::list<ncclComm> comms;
  ncclComm& comm = *(*handle = &comms.emplace_back());
  comm.rank = rank;
  comm.size = size;
  comm.blocking = doubles::EnvInt("NCCL_COMM_BLOCKING", config->blocking) != 0;
  LogCall("init rank=" + std::to_string(rank) + " ids=" + std::to_string(count) +
          (comm.blocking ? " blocking" : " non-blocking") +
          " algorithm=" + EnvString("NCCL_ALGO", ""));
  if (comm.blocking) return comm.state = Bootstrap(comm, ids, card);
  std::thread([&comm, ids, card] { comm.state = Bootstrap(comm, ids, card); }).detach();
  return kNcclInProgress;
}

int CheckReady(const ncclComm* comm) {
  Require(comm != nullptr && !comm->dead, "using a dead handle");
  Require(comm->blocking, "only blocking communicators are doubled beyond init");
  if (comm->finalized) return Fail(kInvalidArgument, "comm has been finalized");
  return comm->state;
}

// Since NCCL 2.22 the first collective connects the rings, on the caller's thread
// (transport/net.cc).
void Connect(ncclComm& comm) {
  if (std::exchange(comm.connected, true) || comm.size == 1) return;
  if (RankHasFault("freeze", comm)) Hang();
  if (RankHasFault("crash", comm)) raise(SIGKILL);
  const std::string via = !comm.uses_network ? "via P2P/CUMEM"
                                             : "[send] via NET/" + comm.network.name + "/0" +
                                                   (comm.network.gpudirect ? "/GDRDMA" : "");
  Info("INIT", "Channel 00/0 : 0[0] -> 1[1] " + via);
}

// Returns the stream step that moves a collective's data. After an error the step never finishes,
// just as a real kernel would not, and only ncclCommGetAsyncError reports the error.
std::function<bool()> MoveData(ncclComm& comm, const std::string& name, Operation operation,
                               std::span<const uint32_t> input, std::span<uint32_t> output) {
  const auto exchange = [&comm, name, operation, input, output] {
    if (RankHasFault("link-error", comm)) {
      comm.state = Fail(kNcclRemoteError,
                        "NET/IB: Got completion from peer 10.7.0.9<41235> with status=12 opcode=0 "
                        "len=0 vendor err 129 (Recv) hca mlx5_1");
      return false;
    }
    if (RankHasFault("stall", comm)) {
      doubles::Warn("NET/IB : mlx5_1:1 Got non-fatal async event: port error(10)");
      return false;
    }
    std::vector<uint32_t> unused(RankHasFault("silent-" + name, comm) ? output.size() : 0);
    if (!comm.root.Exchange(operation, input, unused.empty() ? output : unused)) {
      comm.state = kNcclRemoteError;
      return false;
    }
    if (RankHasFault("wrong-" + name, comm)) output.back() ^= 1U;
    return true;
  };
  return [exchange, done = std::shared_future<bool>()]() mutable {
    if (!done.valid()) done = std::async(std::launch::async, exchange);
    return done.wait_for(std::chrono::milliseconds(20)) == std::future_status::ready && done.get();
  };
}

int Collective(const std::string& name, Operation operation, const void* in, size_t in_count,
               void* out, size_t out_count, int type, ncclComm* comm, CUstream_st* stream) {
  if (const int code = CheckReady(comm); code != 0) return code;
  Require(doubles::CurrentCard() >= 0, "no GPU is current on this thread");
  Require(type == muster::gpu::kNcclUint32 || type == muster::gpu::kNcclFloat32,
          "only uint32 and float are doubled");
  const std::span input(static_cast<const uint32_t*>(doubles::HostView(in, in_count * 4)),
                        in_count);
  const std::span output(static_cast<uint32_t*>(doubles::HostView(out, out_count * 4)), out_count);
  Connect(*comm);
  const double ranks = comm->size;
  const double passes = operation == Operation::kBroadcast
                            ? 1
                            : (operation == Operation::kAllReduce ? 2 : 1) * (ranks - 1) / ranks;
  const auto bytes = static_cast<double>(std::max(input.size_bytes(), output.size_bytes()));
  const double seconds = 10e-6 + ranks * 2e-6 + bytes * passes / comm->speed / 1e9;
  doubles::Enqueue(
      stream, seconds,
      type == muster::gpu::kNcclUint32 ? MoveData(*comm, name, operation, input, output) : nullptr);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.
extern "C" {

int ncclGetVersion(int* version) {
  *version = doubles::EnvInt("DOUBLE_NCCL_VERSION", 22809);
  return 0;
}

const char* ncclGetErrorString(int code) {
  return code == kNcclRemoteError ? "remote process exited or there was a network error"
                                  : "an error from the test double";
}

const char* ncclGetLastError(ncclComm* /*comm*/) { return doubles::LastWarning(); }

int ncclGetUniqueId(NcclId* id) {
  doubles::LoadNcclFiles();
  Require(std::getenv("NCCL_COMM_ID") == nullptr, "NCCL_COMM_ID makes every id the same");
  const std::vector<doubles::SocketInterface> interfaces = doubles::FindInterfaces();
  if (interfaces.empty() || doubles::HasFault("no-id", 0))
    return Fail(kNcclInvalidUsage, "Bootstrap : no socket interface found");
  sockaddr_in6 address{};
  std::memcpy(&address, &interfaces[0].address, sizeof address);
  doubles::StartRoot(address);
  *id = {};
  std::random_device random;
  std::generate_n(id->bytes.begin(), AddressOffset(),
                  [&random] { return static_cast<char>(random()); });
  std::memcpy(&id->bytes[AddressOffset()], &address, sizeof address);
  ids_made.push_back(*id);
  return 0;
}

int ncclCommInitRankConfig(ncclComm** comm, int size, NcclId id, int rank, NcclConfig* config) {
  return Init(comm, size, rank, {id}, config);
}

int ncclCommInitRankScalable(ncclComm** comm, int size, int rank, int id_count, NcclId* ids,
                             NcclConfig* config) {
  return Init(comm, size, rank, {ids, ids + id_count}, config);
}

int ncclCommGetAsyncError(ncclComm* comm, int* state) {
  Require(comm != nullptr && !comm->dead, "polling a dead handle");
  *state = comm->state;
  return 0;
}

int ncclAllReduce(const void* in, void* out, size_t count, int type, int op, ncclComm* comm,
                  CUstream_st* stream) {
  Require(op == muster::gpu::kNcclSum, "only sums are doubled");
  return Collective("allreduce", Operation::kAllReduce, in, count, out, count, type, comm, stream);
}

int ncclReduceScatter(const void* in, void* out, size_t count, int type, int op, ncclComm* comm,
                      CUstream_st* stream) {
  Require(op == muster::gpu::kNcclSum, "only sums are doubled");
  return Collective("reducescatter", Operation::kReduceScatter, in,
                    count * static_cast<size_t>(comm->size), out, count, type, comm, stream);
}

int ncclAllGather(const void* in, void* out, size_t count, int type, ncclComm* comm,
                  CUstream_st* stream) {
  return Collective("allgather", Operation::kAllGather, in, count, out,
                    count * static_cast<size_t>(comm->size), type, comm, stream);
}

int ncclBroadcast(const void* in, void* out, size_t count, int type, int root, ncclComm* comm,
                  CUstream_st* stream) {
  Require(root == 0, "only rank 0 is doubled as a root");
  return Collective("broadcast", Operation::kBroadcast, in, count, out, count, type, comm, stream);
}

int ncclCommFinalize(ncclComm* comm) {
  if (const int code = CheckReady(comm); code != 0) return code;
  Require(doubles::StreamsAreIdle(), "finalizing before the stream has drained");
  comm->finalized = true;
  return 0;
}

int ncclCommDestroy(ncclComm* comm) {
  Require(!comm->dead && comm->finalized, "destroying before finalize has finished");
  if (RankHasFault("destroy-hang", *comm)) Hang();
  comm->dead = true;
  Info("INIT", "comm rank " + std::to_string(comm->rank) + " - Destroy COMPLETE");
  return 0;
}

int ncclCommAbort(ncclComm* comm) {
  if (comm == nullptr) return 0;
  Require(!comm->dead, "aborting a dead handle");
  if (RankHasFault("abort-hang", *comm)) Hang();
  comm->root.Shut();
  comm->dead = true;
  Info("INIT", "comm rank " + std::to_string(comm->rank) + " - Abort COMPLETE");
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
