// The flags and operands that every command which calls a store shares.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/credentials.h"
#include "base/limits.h"
#include "cli/flags/parser.h"
#include "muster/client.h"

namespace muster::cli {

// For commands that a person types to look or tidy, and that should not sit waiting for a store.
inline constexpr absl::Duration kInspectionTimeout = absl::Seconds(5);

struct ClientFlags {
  // `waits_for` completes the help of --timeout, as in "the key".
  ClientFlags(Parser& parser, const std::string& waits_for,
              absl::Duration default_timeout = kDefaultTimeout);
  ClientFlags(const ClientFlags&) = delete;
  ClientFlags& operator=(const ClientFlags&) = delete;

  // For a command that reads or updates keys.
  void DeclareAllAttempts(Parser& parser);

  ClientOptions Options() const;
  absl::StatusOr<Client> Connect() const { return Client::Create(Options()); }

  std::optional<std::string> address;
  std::optional<std::string> job;
  absl::Duration timeout;
  bool all_attempts = false;
  Credentials credentials;
};

// The operand itself, or standard input if it is "-".
absl::StatusOr<std::string> ReadValue(const std::string& operand);

}  // namespace muster::cli
