// Tells the processes of one unnamed job from those of another, by what they run.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/store.pb.h"

namespace muster {

// `words` are a program and its arguments. The program's folder is ignored, since it may differ
// from host to host. The result has no ranks.
absl::StatusOr<v1::Command> DescribeCommand(const std::string& user,
                                            const std::vector<std::string>& words);

// Whether the two are the same but for each one's own rank. One without a digest matches any.
bool CommandsMatch(const v1::Command& a, const v1::Command& b);

}  // namespace muster
