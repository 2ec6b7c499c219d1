// Where a store keeps its state, as `--state` gives it. Any thread may use these.
#pragma once

#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "server/etcd/url.h"

namespace muster {

// The path of a folder, or a prefix in etcd.
using StatePlace = std::variant<std::string, etcd::Url>;

// For a URL, this also reads etcdctl's variables.
absl::StatusOr<StatePlace> ParseStatePlace(const std::string& text);

}  // namespace muster
