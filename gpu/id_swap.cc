#include "gpu/id_swap.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/host_list.h"
#include "base/rank_set.h"
#include "base/text.h"
#include "base/this_host.h"

namespace muster::gpu {
namespace {

// The lines of what each rank tells the others.
enum Field : size_t { kHost, kVersion, kUuid, kHostId, kVisibleDevices, kFieldCount };
using Card = std::vector<std::string>;

constexpr int kCardsPerRequest = 4096;
constexpr size_t kSharedGpusNamedMax = 16;

std::string CardKey(const Membership& me, int rank) {
  return absl::StrCat("muster/nccl/", me.run_id, "/", me.attempt, "/", rank);
}

// Ranks that share some trait.
struct Party {
  RankSet ranks;
  std::vector<std::string> hosts;

  void Add(size_t rank, const Card& card) {
    ranks.Add(RankSet::Of(static_cast<uint32_t>(rank)));
    hosts.push_back(card[kHost]);
  }
  std::string Describe() const {
    return absl::StrCat(ranks.Describe(), " (", FoldHosts(hosts), ")");
  }
};

absl::Status CompareVersions(const std::vector<Card>& cards) {
  std::map<std::string, Party> parties;
  for (size_t rank = 0; rank < cards.size(); ++rank) {
    parties[cards[rank][kVersion]].Add(rank, cards[rank]);
  }
  if (parties.size() == 1) return absl::OkStatus();
  Error error(absl::StatusCode::kFailedPrecondition, "ranks have different versions of NCCL");
  for (const auto& [version, party] : parties)
    error.Note(absl::StrCat(version, ": ", party.Describe()));
  return error.Hint("NCCL needs the same version everywhere, down to the patch");
}

absl::Status CompareGpus(const std::vector<Card>& cards) {
  // NCCL takes ranks with different NCCL_HOSTIDs for different hosts, and lets them share.
  std::map<std::pair<std::string, std::string>, Party> parties;
  for (size_t rank = 0; rank < cards.size(); ++rank) {
    parties[{cards[rank][kUuid], cards[rank][kHostId]}].Add(rank, cards[rank]);
  }
  Error error(absl::StatusCode::kFailedPrecondition, "several ranks have the same GPU");
  for (const auto& [gpu, party] : parties) {
    if (party.ranks.size() == 1 || error.notes().size() == kSharedGpusNamedMax) continue;
    const std::string& visible = cards[party.ranks.first()][kVisibleDevices];
    error.Note(absl::StrCat(party.Describe(), " share ", gpu.first,
                            visible.empty() ? "" : ", with CUDA_VISIBLE_DEVICES=" + visible));
  }
  if (error.notes().empty()) return absl::OkStatus();
  return error.Hint("start no more ranks on a host than it has GPUs, and select one by local rank");
}

// Reads and deletes every rank's card, and returns the text of the error that they show, if any.
absl::StatusOr<std::string> CompareCards(Watchdog& watchdog, const Membership& me) {
  std::vector<Card> cards;
  for (int first = 0; first < me.world_size; first += kCardsPerRequest) {
    std::vector<std::string> keys;
    for (int rank = first; rank < std::min(first + kCardsPerRequest, me.world_size); ++rank) {
      keys.push_back(CardKey(me, rank));
    }
    MUSTER_ASSIGN_OR_RETURN(const std::vector<std::string> texts,
                            watchdog.client().MultiGet(keys, watchdog.remaining()));
    MUSTER_RETURN_IF_ERROR(watchdog.client().Delete(keys).status());
    for (const std::string& text : texts) {
      cards.push_back(absl::StrSplit(text, '\n'));
      cards.back().resize(kFieldCount);
    }
  }
  absl::Status mismatch = CompareVersions(cards);
  if (mismatch.ok() && Env("NCCL_MULTI_RANK_GPU_ENABLE") != "1") mismatch = CompareGpus(cards);
  return std::string(mismatch.message());
}

}  // namespace

absl::Status CompareRanks(Watchdog& watchdog, const NcclLibrary& nccl, const Gpu& gpu) {
  Client& client = watchdog.client();
  const Membership me = client.membership().value_or(Membership());
  const Card mine = {HostName(), nccl.version(), gpu.uuid,
                     Printable(Env("NCCL_HOSTID").value_or("")),
                     Printable(Env("CUDA_VISIBLE_DEVICES").value_or(""))};
  // Rank 0 alone reads the cards. An all-gather would send each of them to every rank.
  MUSTER_RETURN_IF_ERROR(client.Set(CardKey(me, me.rank), absl::StrJoin(mine, "\n")));
  if (absl::Status met = client.Barrier("nccl/compare", {watchdog.remaining()}); !met.ok()) {
    if (!absl::IsUnavailable(met)) client.Delete({CardKey(me, me.rank)}).IgnoreError();
    return met;
  }
  std::string mismatch;
  if (me.rank == 0) {
    MUSTER_ASSIGN_OR_RETURN(mismatch, CompareCards(watchdog, me));
  }
  MUSTER_ASSIGN_OR_RETURN(mismatch,
                          client.Broadcast("nccl/compared", mismatch, {watchdog.remaining()}));
  return mismatch.empty() ? absl::OkStatus() : absl::FailedPreconditionError(mismatch);
}

int MakerOfId(int index, int id_count, int world_size) {
  return index * (world_size / id_count) + std::min(index, world_size % id_count);
}

absl::StatusOr<std::vector<NcclId>> SwapIds(Watchdog& watchdog, const NcclLibrary& nccl,
                                            int ranks_per_id) {
  Client& client = watchdog.client();
  const Membership me = client.membership().value_or(Membership());
  // With NCCL_COMM_ID set, all ids are the same one.
  const bool several = nccl.ncclCommInitRankScalable != nullptr && !Env("NCCL_COMM_ID");
  const int id_count = several ? (me.world_size - 1) / ranks_per_id + 1 : 1;

  std::string mine;
  for (int index = 0; index < id_count; ++index) {
    if (MakerOfId(index, id_count, me.world_size) != me.rank) continue;
    NcclId id{};
    MUSTER_RETURN_IF_ERROR(nccl.Check(nccl.ncclGetUniqueId(&id), "ncclGetUniqueId"));
    mine.assign(id.bytes.data(), id.bytes.size());
  }
  std::string all;
  if (id_count == 1) {
    MUSTER_ASSIGN_OR_RETURN(all, client.Broadcast("nccl/id", mine, {watchdog.remaining()}));
  } else {
    MUSTER_ASSIGN_OR_RETURN(const auto parts,
                            client.AllGather("nccl/id", mine, {watchdog.remaining()}));
    all = absl::StrJoin(parts, "");
  }
  std::vector<NcclId> ids(static_cast<size_t>(id_count));
  if (all.size() != ids.size() * sizeof(NcclId)) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "ranks disagree on how many NCCL ids to use")
        .Hint("give all the same `ranks_per_id` and NCCL_COMM_ID");
  }
  for (size_t i = 0; i < ids.size(); ++i)
    all.copy(ids[i].bytes.data(), sizeof(NcclId), i * sizeof(NcclId));
  return ids;
}

}  // namespace muster::gpu
