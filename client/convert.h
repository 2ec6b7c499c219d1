// Between the public types and the messages of store.proto.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/variables.h"
#include "muster/types.h"
#include "muster/v1/store.pb.h"

namespace muster {

// The only variables that the next two functions read.
inline constexpr auto kJoinVariables = std::to_array<const char*>(
    {"RANK", "WORLD_SIZE", "MUSTER_JOB", "MUSTER_ATTEMPT", "MUSTER_RUN_ID"});

// Returns whether `variables` are those of a worker whose rank in `job` is held by `muster run`.
bool IsLaunchedWorker(const std::string& job, const Variables& variables);

// Returns the request by which a process with these `variables` joins `job`. They give the rank and
// the world size where `options` do not, and a worker of `muster run` attaches to its rank instead.
// The Python client joins through this too.
absl::StatusOr<v1::Request> MakeJoinRequest(const JoinOptions& options, const std::string& job,
                                            const Variables& variables);
absl::Status FillCollective(std::string_view name, const CollectiveOptions& options,
                            v1::CollectiveRequest& request);
// Has only the fields that say which attempt's keys the client sees.
absl::StatusOr<v1::HelloRequest> DescribeAttempt(const ClientOptions& options);
// Adds what this process runs to a join or a guest's collective. For a job without a name.
absl::Status AddCommand(const ClientOptions& options, v1::Request& request);
v1::Ending ToProto(const Ending& ending);

Membership FromProto(const v1::Membership& membership);
AttemptState FromProto(const v1::AttemptState& state);
Diagnosis FromProto(const v1::Problem& problem);

}  // namespace muster
