// Tells the processes of one unnamed job from those of another, by the command that they run. Any
// thread may call these functions.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/v1/store.pb.h"

namespace muster {

// Returns the full path of `program` if it is a file, and otherwise `program` itself. Two
// experiments often have a train.py each, so only the full path tells them apart.
std::string FullPathIfFile(const std::string& program);

// Returns the digest of a command. `words` are a program and its arguments. The caller fills in the
// ranks.
absl::StatusOr<v1::Command> DescribeCommand(const std::string& user,
                                            const std::vector<std::string>& words);

// Returns whether the two commands are the same, apart from arguments that are each one's own rank.
// A command without a digest matches any other.
bool CommandsMatch(const v1::Command& a, const v1::Command& b);

}  // namespace muster
