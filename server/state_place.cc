#include "server/state_place.h"

#include "base/error.h"

namespace muster {

absl::StatusOr<StatePlace> ParseStatePlace(const std::string& text) {
  // An empty path most likely comes from an unset shell variable. Accepting it would run the store
  // without the saved state that was asked for.
  if (text.empty()) return UsageError("the path is empty");
  if (!etcd::Url::IsUrl(text)) return StatePlace(text);
  MUSTER_ASSIGN_OR_RETURN(etcd::Url url, etcd::Url::Parse(text, Variables::OfThisProcess()));
  return StatePlace(std::move(url));
}

}  // namespace muster
