#include "cli/flags/client_flags.h"

#include <unistd.h>

#include "base/address.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/file_io.h"
#include "cli/flags/credential_flags.h"
#include "client/credentials.h"
#include "discovery/store_locator.h"

namespace muster::cli {
namespace {

constexpr std::string_view kFileScheme = "file://";

}  // namespace

ClientFlags::ClientFlags(Parser& parser, const std::string& waits_for,
                         absl::Duration default_timeout)
    : timeout(default_timeout) {
  parser.Option("--addr", "HOST[:PORT]", "The store (default: MUSTER_ADDR, else this host)",
                [this](const std::string& value) {
                  address = value;
                  return value.starts_with(kFileScheme) ? absl::OkStatus()
                                                        : Endpoint::ParseList(value).status();
                });
  parser.Option(
      "--job", "NAME",
      "The job (default: MUSTER_JOB, else the scheduler's or the token's, else `default`)",
      [this](const std::string& value) -> absl::Status {
        // An empty name most likely comes from an unset shell variable. Using the default
        // job instead could mix two jobs.
        if (value.empty()) return UsageError("the name is empty");
        job = value;
        return absl::OkStatus();
      });
  parser.Duration("--timeout", timeout, "How long to wait for " + waits_for);
  DeclareCredentialFlags(parser, credentials);
  parser.Json();
}

void ClientFlags::DeclareAllAttempts(Parser& parser) {
  parser.Switch("--all-attempts", all_attempts,
                "In a worker: also see the keys that other attempts' workers wrote");
}

ClientOptions ClientFlags::Options() const {
  // `command` is empty, which matches any, since this process's command line says nothing about the
  // script that called it.
  return WithCredentials({.address = address.value_or(""),
                          .job = job.value_or(""),
                          .timeout = timeout,
                          .all_attempts = all_attempts,
                          .command = std::vector<std::string>()},
                         credentials);
}

absl::StatusOr<std::unique_ptr<Session>> ClientFlags::OpenSession(bool accepts_standby) const {
  ClientOptions options = Options();
  if (const std::string given = address.value_or(Env("MUSTER_ADDR").value_or(""));
      given.starts_with(kFileScheme)) {
    MUSTER_ASSIGN_OR_RETURN(const discovery::StoreInFile store,
                            discovery::FindStoreInFile(given.substr(kFileScheme.size())));
    options.address = store.endpoint.ToString();
    if (options.token.empty()) options.token = store.member_token;
  }
  return Session::Create(std::move(options), getpid(), /*job_is_unnamed=*/false, accepts_standby);
}

absl::StatusOr<std::string> ReadValue(const std::string& operand) {
  if (operand != "-") return operand;
  return ReadAll(STDIN_FILENO, "the value on standard input", kValueBytesMax);
}

}  // namespace muster::cli
