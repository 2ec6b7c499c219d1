// The flags and operands that every command which calls a store shares.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/limits.h"
#include "base/tls.h"
#include "base/token_file.h"
#include "cli/parser.h"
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
};

// A flag that sets a variable, so that every client in this process and in its workers follows it.
struct CredentialFlag {
  absl::Status Take(const std::string& path) const;

  const char* name;
  const char* variable;
  const char* help;
};
inline constexpr CredentialFlag kTokenFlag = {
    "token-file", kTokenVariable,
    "The file that holds the store's token (default: MUSTER_TOKEN, else your own)"};
inline constexpr auto kCredentialFlags = std::to_array<CredentialFlag>({
    kTokenFlag,
    {"tls-ca", kTlsCaVariable, "Use TLS, and trust this authority (default: MUSTER_TLS_CA)"},
    {"tls-cert", kTlsCertVariable, "This client's certificate (default: MUSTER_TLS_CERT)"},
    {"tls-key", kTlsKeyVariable, "Its key (default: MUSTER_TLS_KEY)"},
});
void DeclareCredentialFlags(Parser& parser);

// The operand itself, or standard input if it is "-".
absl::StatusOr<std::string> ReadValue(const std::string& operand);

}  // namespace muster::cli
