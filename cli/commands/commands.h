// Declares the subcommands. Each parses its flags, calls a library and prints the result. It
// returns its exit code, or an error for main() to print.
//
// main() owns the Invocation, and calls the command on the main thread.
#pragma once

#include "absl/status/statusor.h"
#include "cli/flags/parser.h"

namespace muster::cli {

// A command whose exit code follows from the status that it returns.
using Command = absl::Status(Invocation&);
// A command that may print a failure by itself, and so returns its own exit code.
using ReportingCommand = absl::StatusOr<int>(Invocation&);

ReportingCommand Serve;
Command CopyState;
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
Command Stacks;
Command History;
Command Logs;
Command Stop;
Command Restart;
Command Exclude;
Command Reset;
Command PrintTorchVariables;
Command PrintToken;
ReportingCommand Check;

Command Completion;

}  // namespace muster::cli
