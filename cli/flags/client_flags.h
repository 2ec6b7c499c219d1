// The flags and operands that every command which calls a store shares.
//
// A command keeps its ClientFlags on the stack beside its Parser, and uses both on the main thread.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/credentials.h"
#include "base/limits.h"
#include "cli/flags/parser.h"
#include "client/session.h"
#include "muster/client.h"

namespace muster::cli {

// The default timeout of commands such as `status` and `reset`. A person types these, and should
// not be kept waiting for a store that is not there.
inline constexpr absl::Duration kInspectionTimeout = absl::Seconds(5);

struct ClientFlags {
  // Declares the flags in `parser`. `waits_for`, such as "the key", completes the help text "How
  // long to wait for ...".
  ClientFlags(Parser& parser, const std::string& waits_for,
              absl::Duration default_timeout = kDefaultTimeout);
  ClientFlags(const ClientFlags&) = delete;
  ClientFlags& operator=(const ClientFlags&) = delete;

  // Declares --all-attempts, for a command that reads or updates keys.
  void DeclareAllAttempts(Parser& parser);

  ClientOptions Options() const;
  absl::StatusOr<Client> Connect() const { return Client::Create(Options()); }
  // Unlike Connect(), this also finds a store through the file of `muster run --addr file://`.
  absl::StatusOr<std::unique_ptr<Session>> OpenSession(bool accepts_standby = false) const;

  std::optional<std::string> address;
  std::optional<std::string> job;
  absl::Duration timeout;
  bool all_attempts = false;
  Credentials credentials;
};

// Returns `operand`, or all of standard input if `operand` is "-".
absl::StatusOr<std::string> ReadValue(const std::string& operand);

}  // namespace muster::cli
