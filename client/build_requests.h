// Builds the requests that depend on a client's options and environment: joins, collectives, and
// parts of the hello. The Python client's joins are built here too, so the rules exist only once.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/environment_variables.h"
#include "muster/types.h"
#include "muster/v1/store.pb.h"

namespace muster {

// The only variables that the next two functions read.
inline constexpr auto kJoinVariables = std::to_array<const char*>(
    {"RANK", "WORLD_SIZE", "MUSTER_JOB", "MUSTER_ATTEMPT", "MUSTER_RUN_ID"});

// Returns whether `variables` are those of a worker whose rank in `job` is held by `muster run`.
bool IsLaunchedWorker(const std::string& job, const Variables& variables);

// Returns the request by which a process with these `variables` joins `job`. They give the rank and
// the world size where `options` do not. For a worker of `muster run`, the request attaches to the
// rank that its launcher holds instead.
absl::StatusOr<v1::Request> MakeJoinRequest(const JoinOptions& options, const std::string& job,
                                            const Variables& variables);
// Writes a collective's name, group, root and guest rank into `request`. Fails if one of the
// numbers is negative.
absl::Status FillCollective(std::string_view name, const CollectiveOptions& options,
                            v1::CollectiveRequest& request);
// Returns a hello with only the fields that say which attempt's keys the client sees. They come
// from `options` and from the variables that a launcher sets for its workers.
absl::StatusOr<v1::HelloRequest> MakeAttemptFields(const ClientOptions& options);
// Adds a digest of this process's command to `request`, if that is a join or a guest's collective.
// In a job without a name, the store compares these to keep unrelated programs apart.
absl::Status AddCommand(const ClientOptions& options, v1::Request& request);

}  // namespace muster
