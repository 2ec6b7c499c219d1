#include "gpu/rank_compatibility.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/message_text.h"
#include "base/rank_set.h"
#include "base/this_host.h"
#include "proto/messages.h"

namespace muster::gpu {
namespace {

// What each rank publishes about itself. It is stored as one line for each field, in this order.
enum Field : size_t { kHost, kVersion, kUuid, kHostId, kVisibleDevices, kFieldCount };
using RankDescription = std::vector<std::string>;

constexpr int kDescriptionsPerRequest = 4096;
constexpr size_t kSharedGpusNamedMax = 16;

std::string DescriptionKey(const Membership& me, int rank) {
  return absl::StrCat("muster/nccl/", me.run_id, "/", me.attempt, "/", rank);
}

// Ranks that have the same NCCL version, or the same GPU.
struct RankGroup {
  RankSet ranks;
  std::vector<std::string> hosts;

  void Add(size_t rank, const RankDescription& description) {
    ranks.Add(RankSet::Of(static_cast<uint32_t>(rank)));
    hosts.push_back(description[kHost]);
  }
  std::string Describe() const {
    return absl::StrCat(ranks.Describe(), " (", FoldHosts(hosts), ")");
  }
};

absl::Status CompareVersions(const std::vector<RankDescription>& descriptions) {
  std::map<std::string, RankGroup> groups;
  for (size_t rank = 0; rank < descriptions.size(); ++rank) {
    groups[descriptions[rank][kVersion]].Add(rank, descriptions[rank]);
  }
  if (groups.size() == 1) return absl::OkStatus();
  Error error(absl::StatusCode::kFailedPrecondition, "ranks have different versions of NCCL");
  for (const auto& [version, group] : groups)
    error.Note(absl::StrCat(version, ": ", group.Describe()));
  return error.Hint("NCCL needs the same version everywhere, down to the patch");
}

absl::Status CompareGpus(const std::vector<RankDescription>& descriptions) {
  // NCCL treats ranks with different values of NCCL_HOSTID as being on different hosts, and lets
  // them share a GPU.
  std::map<std::pair<std::string, std::string>, RankGroup> groups;
  for (size_t rank = 0; rank < descriptions.size(); ++rank) {
    groups[{descriptions[rank][kUuid], descriptions[rank][kHostId]}].Add(rank, descriptions[rank]);
  }
  Error error(absl::StatusCode::kFailedPrecondition, "several ranks have the same GPU");
  for (const auto& [gpu, group] : groups) {
    if (group.ranks.size() == 1 || error.notes().size() == kSharedGpusNamedMax) continue;
    const std::string& visible = descriptions[group.ranks.first()][kVisibleDevices];
    error.Note(absl::StrCat(group.Describe(), " share ", gpu.first,
                            visible.empty() ? "" : ", with CUDA_VISIBLE_DEVICES=" + visible));
  }
  if (error.notes().empty()) return absl::OkStatus();
  return error.Hint("start no more ranks on a host than it has GPUs, and select one by local rank");
}

// Reads every rank's description and deletes it from the store. Returns the mismatch that they show
// as a serialised v1::Problem, or an empty string if the ranks are compatible.
absl::StatusOr<std::string> CompareDescriptions(Watchdog& watchdog, const Membership& me) {
  std::vector<RankDescription> descriptions;
  for (int first = 0; first < me.world_size; first += kDescriptionsPerRequest) {
    std::vector<std::string> keys;
    for (int rank = first; rank < std::min(first + kDescriptionsPerRequest, me.world_size);
         ++rank) {
      keys.push_back(DescriptionKey(me, rank));
    }
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> texts,
                            watchdog.client().MultiGet(keys, watchdog.remaining()));
    MUSTER_RETURN_IF_ERROR(watchdog.client().Delete(keys).status());
    for (const std::string& text : texts) {
      descriptions.push_back(absl::StrSplit(text, '\n'));
      descriptions.back().resize(kFieldCount);
    }
  }
  absl::Status mismatch = CompareVersions(descriptions);
  if (mismatch.ok() && Env("NCCL_MULTI_RANK_GPU_ENABLE") != "1")
    mismatch = CompareGpus(descriptions);
  return mismatch.ok() ? "" : ToProblem(mismatch).SerializeAsString();
}

}  // namespace

absl::Status CheckRanksAreCompatible(Watchdog& watchdog, const NcclLibrary& nccl, const Gpu& gpu) {
  Client& client = watchdog.client();
  const Membership me = client.membership().value_or(Membership());
  const RankDescription own = {HostName(), nccl.version(), gpu.uuid,
                               Printable(Env("NCCL_HOSTID").value_or("")),
                               Printable(Env("CUDA_VISIBLE_DEVICES").value_or(""))};
  // Only rank 0 reads the descriptions, because an all-gather would send all of them to every rank.
  MUSTER_RETURN_IF_ERROR(client.Set(DescriptionKey(me, me.rank), absl::StrJoin(own, "\n")));
  if (absl::Status barrier = client.Barrier("nccl/compare", {watchdog.remaining()});
      !barrier.ok()) {
    if (!absl::IsUnavailable(barrier)) client.Delete({DescriptionKey(me, me.rank)}).IgnoreError();
    return barrier;
  }
  std::string mismatch;
  if (me.rank == 0) {
    MUSTER_ASSIGN_OR_RETURN(mismatch, CompareDescriptions(watchdog, me));
  }
  MUSTER_ASSIGN_OR_RETURN(mismatch,
                          client.Broadcast("nccl/compared", mismatch, {watchdog.remaining()}));
  if (mismatch.empty()) return absl::OkStatus();
  v1::Problem problem;
  if (!problem.ParseFromString(mismatch))
    return Failure("rank 0 sent a verdict that cannot be read");
  return ToError(problem);
}

}  // namespace muster::gpu
