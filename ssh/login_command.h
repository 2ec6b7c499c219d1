// Builds the `ssh` command that logs in to a host and starts the relay there, and explains what the
// command's script reports.
//
// The script looks for this very build on the host, and asks for a copy if it finds none. The job's
// arguments, variables and token are no part of it. They follow on stdin, so that no shell parses
// them and no process list shows them.
//
// Any thread may call these functions. All but Executable::Own() are pure.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/error.h"

namespace muster::ssh {

// The hidden command that the script starts.
inline constexpr const char* kRelayCommand = "ssh-relay";
// The script's first line.
inline constexpr absl::string_view kLoggedInLine = "login";
// The script prints this and then reads the executable's bytes.
inline constexpr absl::string_view kWantsCopyLine = "copy";

struct Executable {
  static absl::StatusOr<Executable> Own();

  std::string path;
  std::shared_ptr<const std::string> bytes;
  // Their SHA-256, in hexadecimal.
  std::string digest;
  // What `uname -sm` prints where it can run.
  std::string system;
};

// Fails unless `login` is a plain [USER@]HOST, which neither ssh nor a ProxyCommand's shell can
// take for anything else.
absl::Status ValidateLogin(const std::string& login);

std::vector<std::string> LoginCommand(const std::string& login, const Executable& executable);

// Returns the error for any other line of the script's. Its headline does not name the host.
Error ExplainScriptFailure(absl::string_view line, const Executable& executable);

}  // namespace muster::ssh
