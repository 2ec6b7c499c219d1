// Where a process gets its token: from what its user gave, or else from that user's token file.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/token.h"

namespace muster {

inline constexpr const char* kTokenVariable = "MUSTER_TOKEN";
// Given in place of a token, it means that there is none and that the user's file is not read.
inline constexpr const char* kNoToken = "none";

struct FoundToken {
  std::optional<Token> token;
  // Whether the user gave it, or kNoToken, instead of leaving it to the file.
  bool given = false;
  // Where it was looked for, for errors.
  std::string source;
};

// $XDG_CONFIG_HOME/muster/token, by default under ~/.config.
std::string UserTokenPath();

// Reads a file that the user named as holding a token. Errors leave out `path`, which may be the
// token itself, given by mistake.
absl::StatusOr<Token> ReadTokenFile(const std::string& path);

// Takes `given` unless that is empty, else MUSTER_TOKEN, else the user's file if there is one. That
// file is refused if others can read it. Errors say that `given` is from `given_source`, or if that
// is empty, from a client's `token` option.
absl::StatusOr<FoundToken> FindToken(const std::string& given = "",
                                     const std::string& given_source = "");

// Makes the user's file unless it exists, and returns the token in it. Processes that do so at the
// same time, also on different hosts of a shared folder, all get the same token.
absl::StatusOr<Token> MakeUserToken();

// For `muster serve` and `muster token`: `given` unless that is empty, else MUSTER_TOKEN if that is
// set, else MakeUserToken().
absl::StatusOr<Token> FindOrMakeToken(const std::string& given = "");

}  // namespace muster
