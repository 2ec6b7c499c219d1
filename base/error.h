// Builds the errors that users read:
//
//   return Error(absl::StatusCode::kUnavailable, "cannot reach the store")
//       .Note("connection refused")
//       .Hint("start one with `muster serve`");
//
// The status's message is the whole text, less the leading "error: ". Its parts also travel in the
// status as a payload, from which Error(status) gets them back. Code must never decide anything by
// an error's wording: it has the status code, os_error() and subject() for that.
//
// An Error is a plain value, so any thread may make one.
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
  // `headline` says what happened and to whom. It starts in lower case and must make sense alone.
  Error(absl::StatusCode code, std::string headline);
  // Recovers an Error from `status`, so that the caller can add to it. If the status was not made
  // from an Error, its first line becomes the headline and any others become notes.
  explicit Error(const absl::Status& status);

  // Adds a line of evidence, unless `text` is empty.
  Error& Note(std::string text);
  // Sets the line that tells the user what to do next, replacing any earlier hint.
  Error& Hint(std::string text);
  // Puts "`context`: " before the headline.
  Error& During(absl::string_view context);
  // Records the errno value behind the error. This adds no text.
  Error& CausedBy(int os_error);
  // Records that the headline already names this flag or variable. This adds no text.
  Error& About(absl::string_view subject);

  const std::string& headline() const { return headline_; }
  const std::vector<std::string>& notes() const { return notes_; }
  const std::string& hint() const { return hint_; }
  // Zero if none was recorded.
  int os_error() const { return os_error_; }
  // Empty if none was recorded.
  const std::string& subject() const { return subject_; }
  // Returns the whole message: the headline, then a line for each note and one for the hint.
  std::string Text() const;
  // Returns the headline, notes and hint joined by semicolons, for a log.
  std::string OneLine() const;

  operator absl::Status() const;
  template <typename T>
  operator absl::StatusOr<T>() const {
    return absl::Status(*this);
  }

 private:
  absl::StatusCode code_;
  std::string headline_;
  std::vector<std::string> notes_;
  std::string hint_;
  int os_error_ = 0;
  std::string subject_;
};

// Returns an error for a mistake in what the user or the caller asked for.
inline Error UsageError(std::string headline) {
  return {absl::StatusCode::kInvalidArgument, std::move(headline)};
}

// Returns an error for work that failed, as in a worker, another node, a device or a system call.
inline Error Failure(std::string headline) {
  return {absl::StatusCode::kInternal, std::move(headline)};
}

// Returns the text of strerror(), starting in lower case. Unlike strerror(), it is thread-safe.
std::string ErrnoText(int error);

// Returns the documented exit code of a command that ends with `status`.
int ExitCode(const absl::Status& status);

// Returns the error `status` with `code` as its ExitCode(), in place of the usual one for its kind.
absl::Status WithExitCode(absl::Status status, int code);

}  // namespace muster

// Returns the status `expression` from the enclosing function, unless it is OK.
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

// Assigns the value of the StatusOr `expression` to `target`, or returns its error from the
// enclosing function.
#define MUSTER_ASSIGN_OR_RETURN(target, expression) \
  MUSTER_ASSIGN_OR_RETURN_INNER(MUSTER_CONCAT(muster_result_, __LINE__), target, expression)
