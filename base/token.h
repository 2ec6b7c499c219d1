// The token, which is the secret that a store and its clients share. No error made here shows it.
//
// The owner's token can be any word, and opens (gives access to) every job. A job's token is
// derived from it, and opens only that job and those below it: the token of `a` also opens
// `a/check`. It is written "muster-job.NAME.KEY", with the name in base64.
//
// A Token is a value that never changes, so any thread may use it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/crypto.h"

namespace muster {

// Returns whether the job `name` is `job` or is below it, as "llama/check" is below "llama". An
// empty `job` stands for every job.
bool IsPartOfJob(absl::string_view name, absl::string_view job);

class Token {
 public:
  // Parses a token, ignoring a byte-order mark and surrounding white space. `source` says where the
  // text came from, for errors.
  static absl::StatusOr<Token> Parse(absl::string_view text, absl::string_view source);
  // Returns a new random token, which is not derived from any other.
  static Token Random(std::string job = "");

  // Returns the job that this token is for, or "" for an owner's token.
  const std::string& job() const { return job_; }
  const std::string& key() const { return hmac_.key(); }
  const Hmac& hmac() const { return hmac_; }
  // Returns the token as users see it, in the form that Parse() accepts.
  std::string Text() const;
  bool Opens(absl::string_view job) const { return IsPartOfJob(job, job_); }
  // Returns `name` if this token opens that job, and otherwise the name of a job below the token's
  // own. For example, the token of `team` turns "llama" into "team/llama".
  std::string Qualify(absl::string_view name) const;
  // Derives the token of `job`. Fails as kPermissionDenied unless this token opens that job.
  absl::StatusOr<Token> ForJob(absl::string_view job) const;

 private:
  Token(std::string job, std::string key) : job_(std::move(job)), hmac_(std::move(key)) {}

  std::string job_;
  Hmac hmac_;
};

// Returns the error for a caller who asks for the job `wanted` with a token that opens only
// `token_job`. An empty `wanted` means the whole store.
absl::Status OutsideTokensJob(absl::string_view token_job, absl::string_view wanted);

}  // namespace muster
