// Puts into words who a process is and what is known of a rank. Diagnoses, the log and `muster
// status` all use these functions, so that they say the same thing in the same way. The functions
// are pure.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "muster/v1/store.pb.h"

namespace muster {

// Returns text such as "gpu-03, pid 4121".
std::string Describe(const v1::Process& process);

// Returns text such as "gpu-03, pid 4121" or "gpu-[03-05]".
std::string DescribePlace(const v1::MemberState& state);

// Returns text such as "rank 17 (gpu-03, pid 4121) is alive but waiting at barrier `load`". `noun`
// is what the numbers in `state.ranks` count.
std::string Describe(const v1::MemberState& state, absl::string_view noun = "rank");

// Returns a problem such as "attempt 2 of job `llama` failed: ...", with the cause's details as
// notes.
v1::Problem DescribeEnding(absl::string_view job, const v1::AttemptState& attempt);

// Returns text such as "`muster status --job llama` lists every rank".
std::string StatusHint(absl::string_view job);

// Returns a stall as it is shown everywhere, under "no progress since 10:31:07 UTC: ...".
v1::Problem DescribeStall(const v1::Diagnosis& stall);
// Returns a sentence that names the rank and gives its share of waiting.
std::string Describe(const v1::Straggler& straggler);

// Returns text such as "no standby" or "2 standbys: 10.0.0.6:29400, 10.0.0.7:29400".
std::string DescribeStandbys(const v1::Replication& replication);
// Returns the refusal with which a standby answers.
v1::Problem DescribeStandby(const v1::Replication& replication);

}  // namespace muster
