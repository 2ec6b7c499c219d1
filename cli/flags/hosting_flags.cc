#include "cli/flags/hosting_flags.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/console.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/message_text.h"
#include "base/parse_integer.h"
#include "base/socket.h"
#include "base/time.h"

namespace muster::cli {

absl::StatusOr<Ip> ParseBindAddress(const std::string& text) {
  MUSTER_ASSIGN_OR_RETURN(const Endpoint endpoint, Endpoint::Parse(text, 0));
  if (endpoint.port != 0) return UsageError("it takes an address alone, without a port");
  const auto ips = Resolve(endpoint.host, {Now() + absl::Seconds(10)});
  if (!ips.ok()) {
    return UsageError(absl::StrCat(Quoted(text), " does not resolve: ", ips.status().message()));
  }
  return ips->front();
}

absl::Status TakeAllowed(const std::string& text, std::vector<Subnet>& allow) {
  for (const absl::string_view range : absl::StrSplit(text, ',')) {
    MUSTER_ASSIGN_OR_RETURN(const Subnet subnet, Subnet::Parse(range));
    allow.push_back(subnet);
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Duration> ParseSilenceLimit(const std::string& text) {
  MUSTER_ASSIGN_OR_RETURN(const absl::Duration limit, ParseDuration(text));
  if (limit >= kSilenceLimitMin && limit <= kClientMemory) return limit;
  return UsageError(absl::StrCat("it must be from ", DescribeDuration(kSilenceLimitMin), " to ",
                                 DescribeDuration(kClientMemory)));
}

absl::Status TakeNodes(const std::string& text, const std::string& source,
                       discovery::RendezvousFlags& rendezvous) {
  const size_t colon = text.find(':');
  MUSTER_ASSIGN_OR_RETURN(const int64_t min,
                          ParseInteger(text.substr(0, colon), source, 1, kWorldSizeMax));
  MUSTER_ASSIGN_OR_RETURN(const int64_t max,
                          ParseInteger(text.substr(colon + 1), source, min, kWorldSizeMax));
  rendezvous.nodes_min = static_cast<int>(min);
  rendezvous.nodes_max = static_cast<int>(max);
  rendezvous.nodes_source = source;
  return absl::OkStatus();
}

absl::StatusOr<discovery::RendezvousConfig> ResolveRendezvous(
    const discovery::RendezvousFlags& rendezvous) {
  std::vector<std::string> warnings;
  absl::StatusOr<discovery::RendezvousConfig> config = discovery::ResolveRendezvousConfig(
      rendezvous, discovery::ReadNodeEnvironment(rendezvous.credentials), warnings);
  for (const std::string& warning : warnings) PrintWarning(warning);
  return config;
}

}  // namespace muster::cli
