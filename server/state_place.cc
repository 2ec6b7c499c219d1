#include "server/state_place.h"

#include <filesystem>

#include "base/error.h"

namespace muster {

absl::StatusOr<StatePlace> ParseStatePlace(const std::string& text) {
  // An empty path most likely comes from an unset shell variable. Accepting it would run the store
  // without the saved state that was asked for.
  if (text.empty()) return UsageError("the path is empty");
  if (!etcd::Url::IsUrl(text)) {
    // A URL without its scheme would otherwise become a new folder, and the store have no standby.
    const std::string start = text.substr(0, text.find('/'));
    std::error_code error;
    if ((text.starts_with("etcd//") || start.find_first_of(":,") != std::string::npos) &&
        !std::filesystem::exists(text, error)) {
      return UsageError("this looks like an address of etcd, but does not start with etcd://")
          .Hint("write it like etcd://10.0.0.1:2379/muster, or put ./ before a folder's name");
    }
    return StatePlace(text);
  }
  MUSTER_ASSIGN_OR_RETURN(etcd::Url url, etcd::Url::Parse(text, Variables::OfThisProcess()));
  return StatePlace(std::move(url));
}

}  // namespace muster
