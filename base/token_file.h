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

// Sets MUSTER_TOKEN for this process and its children, and has errors name `source` instead. Call
// before any thread starts.
void GiveToken(const std::string& text, const char* source);

// Takes `option` unless that is empty, else MUSTER_TOKEN, else the user's file if there is one.
// That file is refused if others can read it.
absl::StatusOr<FoundToken> FindToken(const std::string& option = "");

// Makes the user's file unless it exists, and returns the token in it. Processes that do so at the
// same time, also on different hosts of a shared folder, all get the same token.
absl::StatusOr<Token> MakeUserToken();

// For `muster serve` and `muster token`: MUSTER_TOKEN if that is set, else MakeUserToken().
absl::StatusOr<Token> FindOrMakeToken();

}  // namespace muster
