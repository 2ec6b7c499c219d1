// Builds the errors that users read:
//
//   return Error(absl::StatusCode::kUnavailable, "cannot reach the store")
//       .Note("connection refused")
//       .Hint("start one with `muster serve`");
//
// The status's message is the whole text, less the leading "error: ".
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

class Error {
 public:
  // `headline` is lowercase, stands alone, and says what happened to whom.
  Error(absl::StatusCode code, std::string headline);
  // Takes apart an earlier error, so that more can be said.
  explicit Error(const absl::Status& status);

  // Adds a line of evidence. Empty text adds nothing.
  Error& Note(std::string text);
  // Says what to do next.
  Error& Hint(std::string text);
  // Puts "`context`: " before the headline.
  Error& During(absl::string_view context);

  const std::string& headline() const { return headline_; }
  const std::vector<std::string>& notes() const { return notes_; }
  const std::string& hint() const { return hint_; }
  std::string Text() const;
  // For a log: the headline, notes and hint, with semicolons between.
  std::string OneLine() const;

  operator absl::Status() const { return {code_, Text()}; }
  template <typename T>
  operator absl::StatusOr<T>() const {
    return absl::Status(*this);
  }

 private:
  absl::StatusCode code_;
  std::string headline_;
  std::vector<std::string> notes_;
  std::string hint_;
};

inline Error UsageError(std::string headline) {
  return {absl::StatusCode::kInvalidArgument, std::move(headline)};
}

// Work that failed: a worker, a peer, a device or the system.
inline Error Failure(std::string headline) {
  return {absl::StatusCode::kInternal, std::move(headline)};
}

// strerror(), lowercase and thread-safe.
std::string ErrnoText(int error);

// The documented exit code for `status`.
int ExitCode(const absl::Status& status);

}  // namespace muster

#define MUSTER_RETURN_IF_ERROR(expression)                                \
  do {                                                                    \
    if (absl::Status muster_status = (expression); !muster_status.ok()) { \
      return muster_status;                                               \
    }                                                                     \
  } while (false)

#define MUSTER_CONCAT_INNER(a, b) a##b
#define MUSTER_CONCAT(a, b) MUSTER_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define MUSTER_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                     \
  if (!result.ok()) return result.status();                       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define MUSTER_ASSIGN_OR_RETURN(target, expression) \
  MUSTER_ASSIGN_OR_RETURN_INNER(MUSTER_CONCAT(muster_result_, __LINE__), target, expression)
