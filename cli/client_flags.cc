#include "cli/client_flags.h"

#include <unistd.h>

#include <filesystem>

#include "base/address.h"
#include "base/error.h"
#include "base/fd.h"

namespace muster::cli {
namespace {

absl::StatusOr<Token> ReadTokenFile(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kTextBytesMax);
  if (text.ok()) return Token::Parse(*text, "the file");
  // Not its name, which may be the token itself, given by mistake.
  return UsageError(access(path.c_str(), R_OK) != 0 ? "cannot read the file: " + ErrnoText(errno)
                                                    : "that is not a small file")
      .Hint("name a file that holds the token, or put the token itself in MUSTER_TOKEN");
}

}  // namespace

ClientFlags::ClientFlags(Parser& parser, const std::string& waits_for,
                         absl::Duration default_timeout)
    : timeout(default_timeout) {
  parser.Option("--addr", "HOST[:PORT]", "The store (default: MUSTER_ADDR, else this host)",
                [this](const std::string& value) {
                  address = value;
                  return Endpoint::Parse(value).status();
                });
  parser.Option("--job", "NAME",
                "The job (default: MUSTER_JOB, else Slurm's or the token's, else `default`)",
                [this](const std::string& value) -> absl::Status {
                  // Most likely an unset variable, and falling back would mix two jobs.
                  if (value.empty()) return UsageError("the name is empty");
                  job = value;
                  return absl::OkStatus();
                });
  parser.Duration("--timeout", timeout, "How long to wait for " + waits_for);
  DeclareCredentialFlags(parser);
  parser.Json();
}

void ClientFlags::DeclareAllAttempts(Parser& parser) {
  parser.Switch("--all-attempts", all_attempts,
                "In a worker: also see the keys that other attempts' workers wrote");
}

absl::Status CredentialFlag::Take(const std::string& path) const {
  if (path.empty()) return UsageError("the path is empty");
  if (variable == absl::string_view(kTokenVariable)) {
    MUSTER_ASSIGN_OR_RETURN(const Token token, ReadTokenFile(path));
    GiveToken(token.Text(), "--token-file, which overrides MUSTER_TOKEN");
    return absl::OkStatus();
  }
  std::error_code no_working_folder;
  const std::string value = std::filesystem::absolute(path, no_working_folder);
  setenv(variable, value.empty() ? path.c_str() : value.c_str(), 1);
  return absl::OkStatus();
}

void DeclareCredentialFlags(Parser& parser) {
  for (const CredentialFlag& flag : kCredentialFlags) {
    parser.Option(std::string("--") + flag.name, "FILE", flag.help,
                  std::bind_front(&CredentialFlag::Take, flag));
  }
}

ClientOptions ClientFlags::Options() const {
  // What a script runs cannot be told from the muster command that it calls.
  return {.address = address.value_or(""),
          .job = job.value_or(""),
          .timeout = timeout,
          .all_attempts = all_attempts,
          .command = std::vector<std::string>()};
}

absl::StatusOr<std::string> ReadValue(const std::string& operand) {
  if (operand != "-") return operand;
  return ReadAll(STDIN_FILENO, "the value on standard input", kValueBytesMax);
}

}  // namespace muster::cli
