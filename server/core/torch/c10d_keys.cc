#include "server/core/torch/c10d_keys.h"

#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "server/core/torch/codec.h"

namespace muster::core::torch {
namespace {

constexpr size_t kWord = sizeof(uint64_t);
constexpr std::array<absl::string_view, 3> kAgentsKeyParts = {"/torchelastic/role_info/",
                                                              "/torchelastic/assigned_ranks/",
                                                              "/torchelastic/agent/terminal_state"};
constexpr std::array<absl::string_view, 4> kWorkersKeyParts = {"//cpu//", "//cuda//", "//xpu//",
                                                               "/store_based_barrier_key:"};

// Splits "a/b/7" into "a/b/" and 7.
bool ConsumeRank(absl::string_view& key, uint32_t& rank) {
  const size_t digits = key.rfind('/') + 1;
  if (!absl::SimpleAtoi(key.substr(digits), &rank) || rank >= kWorldSizeMax) return false;
  key = key.substr(0, digits);
  return true;
}

std::optional<absl::string_view> ConsumeField(absl::string_view& bytes) {
  if (bytes.size() < kWord) return std::nullopt;
  const uint64_t length = ReadNumber(bytes.substr(0, kWord));
  if (length > bytes.size() - kWord) return std::nullopt;
  const absl::string_view field = bytes.substr(kWord, length);
  bytes.remove_prefix(kWord + length);
  return field;
}

}  // namespace

std::optional<std::string> KeyGroupOf(absl::string_view key) {
  if (key.size() < sizeof "/0//cpu/") return std::nullopt;
  if (absl::string_view rest = key; absl::ConsumePrefix(&rest, "/torch.rendezvous.")) {
    // "ID", or "ID.ROUND/...".
    const size_t slash = rest.find('/');
    if (slash != absl::string_view::npos) rest = rest.substr(0, rest.rfind('.', slash));
    return "agents of " + std::string(rest);
  }
  for (const absl::string_view part : kAgentsKeyParts) {
    if (const size_t at = key.find(part); at != absl::string_view::npos) {
      return "agents of " + std::string(key.substr(0, at));
    }
  }
  for (const absl::string_view part : kWorkersKeyParts) {
    if (absl::StrContains(key, part)) return "workers";
  }
  return key == kDumpKey ? std::optional<std::string>("workers") : std::nullopt;
}

bool IsAgentKey(absl::string_view key) {
  uint32_t rank = 0;
  return ConsumeRank(key, rank) && absl::EndsWith(key, "/torchelastic/role_info/");
}

std::optional<RankClaim> RankClaimOf(absl::string_view key, absl::string_view value) {
  RankClaim claim;
  claim.is_node = IsAgentKey(key);
  if (!ConsumeRank(key, claim.rank)) return std::nullopt;
  if (claim.is_node) return claim;
  // Rank 0 writes the NCCL ID of the default group's first communicator.
  if (claim.rank == 0 && (key == "/0//cuda//" || absl::EndsWith(key, "/default_pg/0//cuda//"))) {
    return claim;
  }
  // Only in the default group is a rank the global one.
  if (key != "/0//cpu//0/" && !absl::EndsWith(key, "/default_pg/0//cpu//0/")) return std::nullopt;
  // gloo writes its host's name, its address, and then a word for each rank.
  const std::optional<absl::string_view> host = ConsumeField(value);
  if (host && host->size() <= kNameBytesMax && IsUtf8(*host) && ConsumeField(value) &&
      value.size() % kWord == 0 && value.size() / kWord <= kWorldSizeMax) {
    claim.host = std::string(*host);
    claim.world_size = static_cast<uint32_t>(value.size() / kWord);
  }
  return claim;
}

}  // namespace muster::core::torch
