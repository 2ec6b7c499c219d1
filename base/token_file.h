// Finds a process's token in what its user gave or else in the user's token file, and creates that
// file when it is needed.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/token.h"

namespace muster {

inline constexpr const char* kTokenVariable = "MUSTER_TOKEN";
// When this is given in place of a token, no token is used and the user's token file is not read.
inline constexpr const char* kNoToken = "none";

struct FoundToken {
  std::optional<Token> token;
  // Whether the user gave a token or kNoToken explicitly, so that the token file was not read.
  bool given = false;
  // Where the token was looked for, for errors.
  std::string source;
};

// Returns the path of the user's token file: $XDG_CONFIG_HOME/muster/token, or by default
// ~/.config/muster/token.
std::string UserTokenPath();

// Reads a file that the user named as holding a token. Errors leave out `path`, which may be the
// token itself, given by mistake.
absl::StatusOr<Token> ReadTokenFile(const std::string& path);

// Returns the token in `given` unless that is empty, else in MUSTER_TOKEN, else in the user's token
// file if there is one. That file is refused if other users have access to it. Errors say that
// `given` is from `given_source`, or if that is empty, from a client's `token` option.
absl::StatusOr<FoundToken> FindToken(const std::string& given = "",
                                     const std::string& given_source = "");

// Creates the user's token file unless it exists, and returns the token in it. Processes that do so
// at the same time all get the same token, even on different hosts that share the folder.
absl::StatusOr<Token> MakeUserToken();

// Returns the token for `muster serve` and `muster token`: `given` unless that is empty, else
// MUSTER_TOKEN if that is set, else the result of MakeUserToken().
absl::StatusOr<Token> FindOrMakeToken(const std::string& given = "");

}  // namespace muster
