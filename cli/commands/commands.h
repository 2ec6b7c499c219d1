// The subcommands. Each parses, calls and prints, and returns its exit code or an error to show.
#pragma once

#include "absl/status/statusor.h"
#include "cli/flags/parser.h"

namespace muster::cli {

// For commands whose exit code follows from their error alone.
using Command = absl::Status(Invocation&);
// For those that report failure by themselves.
using ReportingCommand = absl::StatusOr<int>(Invocation&);

ReportingCommand Serve;
Command Run;

Command Set;
Command Get;
Command Wait;
Command Add;
Command Append;
Command Delete;
Command List;

Command Barrier;
Command Broadcast;
Command AllGather;

Command Status;
Command Reset;
Command PrintTorchVariables;
Command PrintToken;
ReportingCommand Check;

Command Completion;

}  // namespace muster::cli
