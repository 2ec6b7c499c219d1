// A test double of libnccl, whose ranks exchange data through files. See doubles.h.
//
// Faults:
//   no-id          ncclGetUniqueId fails
//   init-error     init fails at once, and leaves the handle unwritten
//   init-hang      init stays in progress
//   async-error    the first collective fails later, through ncclCommGetAsyncError
//   stall          the first collective never finishes
//   freeze         the first collective's call never returns
//   slow           each collective takes twenty times as long
//   crash          the first collective's call kills the process
//   wrong-OP       that collective (allreduce, ...) flips a bit of its last element
//   silent-OP      that collective writes no output
//   abort-hang     ncclCommAbort never returns
//   destroy-hang   ncclCommDestroy never returns
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <utility>
#include <vector>

#include "tests/gpu/doubles/doubles.h"

using doubles::Require;
using doubles::Setting;
using muster::gpu::kNcclInProgress;
using muster::gpu::NcclConfig;
using muster::gpu::NcclId;
namespace fs = std::filesystem;

struct ncclComm {
  fs::path folder;
  int rank = 0;
  int size = 0;
  bool blocking = false;
  bool joined = false;
  // How many more polls answer "in progress".
  int polls_left = 0;
  int error = 0;
  int collectives = 0;
  bool finalized = false;
  bool dead = false;
  std::function<void()> when_settled = nullptr;
};

namespace {

using Numbers = std::vector<uint32_t>;

constexpr int kCudaError = 1;
constexpr int kSystemError = 2;
constexpr int kInvalidArgument = 4;
constexpr int kInvalidUsage = 5;
constexpr int kPollsPerCall = 2;

std::string last_error;
std::vector<NcclId> ids_made;

fs::path SharedFolder() { return Setting("DOUBLE_DIR", "/nonexistent"); }

void Log(const std::string& line) {
  std::ofstream(SharedFolder() / "calls.log", std::ios::app) << line + "\n";
}

bool spans_hosts = false;

bool Planted(const std::string& fault, int rank) {
  return doubles::Listed(fault + "@" + std::to_string(rank)) || doubles::Listed(fault + "@*") ||
         (spans_hosts && doubles::Listed(fault + "@remote"));
}

int Fail(int code, const char* warning) {
  last_error = warning;
  return code;
}

[[noreturn]] void Hang() {
  while (true) pause();
}

bool AllPresent(const ncclComm& comm, const std::string& stem) {
  for (int rank = 0; rank < comm.size; ++rank) {
    if (!fs::exists(comm.folder / (stem + std::to_string(rank)))) return false;
  }
  return true;
}

void Publish(const ncclComm& comm, const std::string& stem, const void* data, size_t bytes) {
  const fs::path path = comm.folder / (stem + std::to_string(comm.rank));
  Require(!fs::exists(path), "an id is good for one communicator, and a rank for one process");
  std::ofstream(path.string() + "~")
      .write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
  fs::rename(path.string() + "~", path);
}

// Starts a call that takes effect only after some polling.
int Defer(ncclComm& comm, std::function<void()> effect) {
  if (comm.blocking) {
    effect();
    return 0;
  }
  comm.polls_left = kPollsPerCall;
  comm.when_settled = std::move(effect);
  doubles::SetNcclBusy(true);
  return kNcclInProgress;
}

int CheckReady(const ncclComm* comm) {
  Require(comm != nullptr && !comm->dead, "using a dead handle");
  Require(comm->error == 0, "after an error, only abort is allowed");
  if (!comm->joined || comm->polls_left > 0)
    return Fail(kInvalidArgument, "the last call is still in progress");
  return comm->finalized ? Fail(kInvalidArgument, "already finalized") : 0;
}

int Init(ncclComm** handle, int size, int rank, const std::vector<NcclId>& ids,
         const NcclConfig* config) {
  Require(*handle == nullptr, "the handle must start null, since a failure leaves it unwritten");
  Require(config->size == 24 && config->magic == 0xcafebeef && config->version == 21400,
          "a bad config");
  Require(rank >= 0 && rank < size && !ids.empty() && static_cast<int>(ids.size()) <= size,
          "bad sizes");
  if (!doubles::HasContext()) return Fail(kCudaError, "no device is current on this thread");
  spans_hosts = size > std::stoi(Setting("DOUBLE_GPUS", "1"));
  if (Planted("init-error", rank)) return Fail(kSystemError, "planted init error");

  const int count = static_cast<int>(ids.size());
  std::string all_bytes;
  for (int i = 0; i < count; ++i) {
    const NcclId& id = ids[static_cast<size_t>(i)];
    all_bytes.append(id.bytes.data(), id.bytes.size());
    const bool mine = std::any_of(ids_made.begin(), ids_made.end(),
                                  [&id](const NcclId& made) { return made.bytes == id.bytes; });
    Require(mine == (rank == i * (size / count) + std::min(i, size % count)),
            "each id must come, intact, from the first rank of its block");
  }
  // Ranks whose ids differ in any byte never meet.
  const fs::path folder = SharedFolder() / std::to_string(std::hash<std::string>()(all_bytes));
  fs::create_directories(folder);
  const bool blocking = Setting("NCCL_COMM_BLOCKING", config->blocking != 0 ? "1" : "0") == "1";
  static std::vector<std::unique_ptr<ncclComm>> comms;
  ncclComm& comm =
      *comms.emplace_back(std::make_unique<ncclComm>(ncclComm{folder, rank, size, blocking}));
  Log("init rank=" + std::to_string(rank) + " ids=" + std::to_string(count) +
      (blocking ? " blocking" : " non-blocking"));
  if (!Planted("init-hang", rank)) Publish(comm, "joined.", "", 0);
  *handle = &comm;
  while (blocking && !AllPresent(comm, "joined.")) usleep(1000);
  comm.joined = blocking;
  return Defer(comm, [] {});
}

// `combine` makes this rank's output from every rank's input.
int Collective(const std::string& name, const void* in, void* out, size_t in_count, ncclComm* comm,
               CUstream_st* stream,
               const std::function<Numbers(const std::vector<Numbers>&)>& combine) {
  if (const int code = CheckReady(comm); code != 0) return code;
  if (Planted("freeze", comm->rank)) Hang();
  usleep(Planted("slow", comm->rank) ? 400'000 : 20'000);
  if (Planted("crash", comm->rank)) raise(SIGKILL);
  const std::string stem = name + "." + std::to_string(++comm->collectives) + ".";
  const size_t in_bytes = in_count * sizeof(uint32_t);
  auto step = [=, published = false]() mutable {
    if (Planted("async-error", comm->rank))
      comm->error = Fail(kSystemError, "planted link failure");
    if (comm->error != 0 || Planted("stall", comm->rank)) return false;
    if (!std::exchange(published, true)) {
      Publish(*comm, stem, doubles::HostView(reinterpret_cast<uintptr_t>(in), in_bytes), in_bytes);
    }
    if (!AllPresent(*comm, stem)) return false;
    std::vector<Numbers> inputs(static_cast<size_t>(comm->size), Numbers(in_count));
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      std::ifstream(comm->folder / (stem + std::to_string(rank)))
          .read(reinterpret_cast<char*>(inputs[rank].data()),
                static_cast<std::streamsize>(in_bytes));
    }
    Numbers result = combine(inputs);
    if (Planted("wrong-" + name, comm->rank)) result.back() ^= 1U;
    const size_t out_bytes = result.size() * sizeof(uint32_t);
    void* target = doubles::HostView(reinterpret_cast<uintptr_t>(out), out_bytes);
    if (!Planted("silent-" + name, comm->rank)) std::memcpy(target, result.data(), out_bytes);
    return true;
  };
  return Defer(*comm, [stream, step] { doubles::Enqueue(stream, step); });
}

Numbers Sum(const std::vector<Numbers>& inputs, size_t first, size_t count) {
  Numbers sum(count);
  for (const Numbers& input : inputs) {
    for (size_t i = 0; i < count; ++i) sum[i] += input[first + i];
  }
  return sum;
}

void RequireUint32Sum(int type, int op = muster::gpu::kNcclSum) {
  Require(type == muster::gpu::kNcclUint32 && op == muster::gpu::kNcclSum,
          "only sums of uint32 are doubled");
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.
extern "C" {

int ncclGetVersion(int* version) {
  *version = std::stoi(Setting("DOUBLE_NCCL_VERSION", "22809"));
  return 0;
}

const char* ncclGetErrorString(int /*code*/) { return "an error from the test double"; }
const char* ncclGetLastError(ncclComm* /*comm*/) { return last_error.c_str(); }

int ncclGetUniqueId(NcclId* id) {
  if (Planted("no-id", 0)) return Fail(kInvalidUsage, "no socket interface found");
  Require(std::getenv("NCCL_COMM_ID") == nullptr, "NCCL_COMM_ID makes every id the same");
  std::random_device random;
  for (char& byte : id->bytes) byte = random() % 4 == 0 ? '\0' : static_cast<char>(random());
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
  comm->joined = comm->joined || AllPresent(*comm, "joined.");
  if (comm->joined && comm->polls_left > 0 && --comm->polls_left == 0) {
    doubles::SetNcclBusy(false);
    comm->when_settled();
  }
  *state = comm->polls_left > 0 ? kNcclInProgress : comm->error;
  return 0;
}

int ncclAllReduce(const void* in, void* out, size_t count, int type, int op, ncclComm* comm,
                  CUstream_st* stream) {
  RequireUint32Sum(type, op);
  return Collective("allreduce", in, out, count, comm, stream,
                    [count](const auto& inputs) { return Sum(inputs, 0, count); });
}

int ncclReduceScatter(const void* in, void* out, size_t count, int type, int op, ncclComm* comm,
                      CUstream_st* stream) {
  RequireUint32Sum(type, op);
  return Collective("reducescatter", in, out, count * static_cast<size_t>(comm->size), comm, stream,
                    [count, rank = static_cast<size_t>(comm->rank)](const auto& inputs) {
                      return Sum(inputs, rank * count, count);
                    });
}

int ncclAllGather(const void* in, void* out, size_t count, int type, ncclComm* comm,
                  CUstream_st* stream) {
  RequireUint32Sum(type);
  return Collective("allgather", in, out, count, comm, stream, [](const auto& inputs) {
    Numbers all;
    for (const Numbers& input : inputs) all.insert(all.end(), input.begin(), input.end());
    return all;
  });
}

int ncclBroadcast(const void* in, void* out, size_t count, int type, int root, ncclComm* comm,
                  CUstream_st* stream) {
  RequireUint32Sum(type);
  return Collective("broadcast", in, out, count, comm, stream,
                    [root](const auto& inputs) { return inputs.at(static_cast<size_t>(root)); });
}

int ncclCommFinalize(ncclComm* comm) {
  if (const int code = CheckReady(comm); code != 0) return code;
  Require(doubles::StreamsAreIdle(), "finalizing before the stream has drained");
  return Defer(*comm, [comm] { comm->finalized = true; });
}

int ncclCommDestroy(ncclComm* comm) {
  Require(!comm->dead && comm->finalized, "destroying before finalize has finished");
  if (Planted("destroy-hang", comm->rank)) Hang();
  comm->dead = true;
  Log("destroy rank=" + std::to_string(comm->rank));
  return 0;
}

int ncclCommAbort(ncclComm* comm) {
  if (comm == nullptr) return 0;
  Require(!comm->dead, "aborting a dead handle");
  last_error = "overwritten by abort";
  Log("abort rank=" + std::to_string(comm->rank) + " pid=" + std::to_string(getpid()));
  if (Planted("abort-hang", comm->rank)) Hang();
  comm->dead = true;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
