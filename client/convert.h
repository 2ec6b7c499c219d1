// Between the public types and the messages of store.proto.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "muster/types.h"
#include "muster/v1/store.pb.h"

namespace muster {

// A join, or an attach where the environment says that a launcher holds this process's rank.
absl::StatusOr<v1::Request> MakeJoinRequest(const JoinOptions& options, const std::string& job);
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
