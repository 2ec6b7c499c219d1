// Parses the values of those flags of `muster run` that take more than a number or a name.
//
// The functions keep no state. The command calls them on the main thread.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/process/run_options.h"

namespace muster::cli {

// Parses --redirects or --tee: "3" for every worker, or "0:1,1:2" by local rank.
absl::StatusOr<launcher::StreamChoice> ParseStreams(const std::string& text);
absl::StatusOr<std::set<int>> ParseLocalRanks(const std::string& text);
// Warns of each name that is not a signal that can stop a job, and leaves it out.
absl::StatusOr<std::vector<int>> ParseSignals(const std::string& text);
// Returns the flag that passes a worker its local rank, or the empty string for "none".
absl::StatusOr<std::string> ParseLocalRankStyle(const std::string& text);
// Parses a list such as "2,64-78".
absl::StatusOr<std::set<int>> ParseExitCodes(const std::string& text);
// These two parse a time of at least a second, and differ in their hint.
absl::StatusOr<absl::Duration> ParseStallTime(const std::string& text);
absl::StatusOr<absl::Duration> ParseInterval(const std::string& text);

// The keys of --rdzv-conf that matter to muster. The others are ignored.
struct RendezvousConf {
  std::optional<absl::Duration> timeout;
  std::optional<absl::Duration> join_timeout;
  std::optional<absl::Duration> last_call_timeout;
  std::optional<bool> is_host;
  // Whether store_type is `file`.
  bool is_by_file = false;
};

absl::StatusOr<RendezvousConf> ParseRendezvousConf(const std::string& text);

// Adds the modules of one --preload to those of earlier ones. `auto` makes an empty list.
absl::Status TakePreload(const std::string& text, std::optional<std::vector<std::string>>& modules);

}  // namespace muster::cli
