// The flags that give a command its token and its TLS files. They fill in a Credentials that the
// caller owns, on the thread that parses the command line.
#pragma once

#include <array>
#include <string>

#include "absl/status/status.h"
#include "base/credentials.h"
#include "cli/flags/parser.h"

namespace muster::cli {

struct CredentialFlag {
  // Puts the token that is in the file at `path`, or for a TLS flag the path itself, in
  // `credentials`.
  absl::Status Take(const std::string& path, Credentials& credentials) const;

  // The flag's name, without the leading dashes.
  const char* name;
  std::string Credentials::*field;
  const char* help;
};

inline constexpr CredentialFlag kTokenFlag = {
    "token-file", &Credentials::token,
    "The file that holds the store's token (default: MUSTER_TOKEN, else your own)"};
inline constexpr auto kCredentialFlags = std::to_array<CredentialFlag>({
    kTokenFlag,
    {"tls-ca", &Credentials::tls_ca, "Use TLS, and trust this authority (default: MUSTER_TLS_CA)"},
    {"tls-cert", &Credentials::tls_cert, "This client's certificate (default: MUSTER_TLS_CERT)"},
    {"tls-key", &Credentials::tls_key, "Its key (default: MUSTER_TLS_KEY)"},
});

// These declare one flag, or all of them. `credentials` must outlive the parser's Parse().
void DeclareCredentialFlag(Parser& parser, const CredentialFlag& flag, Credentials& credentials);
void DeclareCredentialFlags(Parser& parser, Credentials& credentials);

}  // namespace muster::cli
