// Tells the processes of one unnamed job from those of another, by what they run.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/store.pb.h"

namespace muster {

// Two experiments often have a train.py each, so only the full path tells their programs apart.
std::string FullPathIfFile(const std::string& program);

// `words` are a program and its arguments. The result has no ranks.
absl::StatusOr<v1::Command> DescribeCommand(const std::string& user,
                                            const std::vector<std::string>& words);

// Whether the two are the same but for each one's own rank. One without a digest matches any.
bool CommandsMatch(const v1::Command& a, const v1::Command& b);

}  // namespace muster
